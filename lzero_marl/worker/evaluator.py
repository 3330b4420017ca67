"""Evaluation during training, and the choice of the best checkpoint."""

from collections.abc import Callable
from typing import Any

import numpy as np

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Actor
from lzero_marl.envs.runtime import SERIAL_EVALUATOR_REGISTRY, ISerialEvaluator
from lzero_marl.play.episodes import RandomPlayer, numbers_of, play, scores
from lzero_marl.play.rivals import match_scores, matches
from lzero_marl.runs import BEST
from lzero_marl.tasks import Task
from lzero_marl.tasks.partners import learning_teams
from lzero_marl.utils.seeds import Use
from lzero_marl.worker.base import Worker

FIRST_COMPARISONS, COMPARISON_PERIOD = 3, 4  # the evaluations that play both ways, with the last
LEAD_KEPT = 0.3  # from one of those to the next
TIE = 2.0  # standard errors, within which a score is as good as the highest


@SERIAL_EVALUATOR_REGISTRY.register("lzero_marl_team")
class TeamEvaluator(Worker, ISerialEvaluator):
    """Plays `env.tasks` and `env.eval_tasks` from the same starting states each time. Only the first judge the best."""

    purpose = "eval"

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.last_iter: int | None = None
        self.score: float | None = None
        self.skill: float | None = None  # what `env.stop_value` is compared with
        self.best_score: float | None = None  # the highest so far
        self.returns: list[float] = []  # of the episodes behind `score`
        self.best_returns: list[float] = []  # and behind `best_score`, unless they were not kept
        self.lead = 0.0  # of greedy play's scores over sampled play's, in which later evaluations count for more

    def should_eval(self, train_iter: int) -> bool:
        every = self._policy.settings.policy.eval.eval_freq
        return self.last_iter is None or train_iter // every > self.last_iter // every

    def reached_goal(self) -> bool:
        goal = self._policy.settings.env.stop_value
        return goal is not None and self.skill is not None and self.skill >= goal

    def eval(
        self,
        save_ckpt_fn: Callable[[str], None] | None = None,
        train_iter: int = -1,
        envstep: int = -1,
        n_episode: int | None = None,
    ) -> tuple[bool, dict[str, Any]]:
        """Whether `env.stop_value` is reached, and the scores of each task under `tasks`."""
        results = self._play_the_better_way(n_episode, train_iter)
        for task, scored in results.items():
            for name, value in numbers_of(scored).items():
                if self._tb_logger is not None:
                    self._tb_logger.add_scalar(f"eval/{task}/{name}", value, envstep)
        self.last_iter, (self.score, self.skill) = train_iter, self._verdict(results)
        self.returns = self._judged_returns(results)
        # No score shows how well rivals would answer each other. A tie goes to the one that trained longer.
        if self._has_rivals() or self.best_score is None or self.score >= self.best_score:
            self.best_score, self.best_returns = self.score, self.returns
        if save_ckpt_fn is not None and self.ties(self):
            save_ckpt_fn(BEST)
        return self.reached_goal(), {"eval_episode_return": self.returns, "tasks": results}

    def ties(self, other: "TeamEvaluator") -> bool:
        """Whether the latest score is as good as the other's highest, as far as their episodes can tell.

        Both began in the same states, so the luck that they share cancels in each episode's difference.
        """
        is_paired = len(other.best_returns) == len(self.returns)
        gains = np.array(self.returns) - np.array(other.best_returns if is_paired else other.best_score)
        errors = 0.0 if self._policy.settings.teacher else TIE  # a good player's skill is not given up on a tie
        return bool(round(gains.mean(), 12) + errors * gains.std() / np.sqrt(len(gains)) >= 0)

    def judge(self, planner: AnyPlanner) -> dict[str, Any]:
        """What a best checkpoint keeps of its evaluation, for other weights on the same episodes."""
        results = self._play(planner, self._policy.tasks.judged)
        score, skill = self._verdict(results)
        return {"score": score, "skill": skill, "record": score, "record_returns": self._judged_returns(results)}

    def _has_rivals(self) -> bool:
        return any(len(learning_teams(task, self._policy.settings.env)) > 1 for task in self._policy.tasks.judged)

    def _play_the_better_way(self, episodes: int | None, train_iter: int) -> dict[str, dict[str, Any]]:
        """Leaves the model playing greedily or by sampling, whichever has scored more on the judged tasks.

        Rivals keep to sampling, since a pure strategy can score well here and yet be easy to exploit.
        """
        planner, tasks, model = self._policy.planner, self._policy.tasks, self._policy.planner.model
        if self._has_rivals() or self._policy.settings.policy.eval.temperature is not None:
            return self._play(planner, tasks.judged + tasks.unseen, episodes)
        number = train_iter // self._policy.settings.policy.eval.eval_freq
        is_due = self.last_iter is None or number < FIRST_COMPARISONS or number % COMPARISON_PERIOD == 0
        is_regular = is_due and self.should_eval(train_iter)
        if not is_regular and self._policy.learner.budget.spent(train_iter) < 1:
            model.greedy.fill_(self.lead > 0 if self.lead else model.plays_greedily)
            return self._play(planner, tasks.judged + tasks.unseen, episodes)
        was_greedy, results = model.plays_greedily, {}
        try:
            for greedy in (True, False):
                model.greedy.fill_(greedy)
                results[greedy] = self._play(planner, tasks.judged, episodes)
        finally:
            model.greedy.fill_(was_greedy)
        lead = LEAD_KEPT * self.lead + self._verdict(results[True])[0] - self._verdict(results[False])[0]
        model.greedy.fill_(lead > 0 if lead else was_greedy)
        if is_regular:  # one at the end of a budget leaves no trace in a run that goes on
            self.lead = lead
        judged = results[model.plays_greedily]
        return judged | self._play(
            planner, [t for t in tasks.evaluated(tasks.unseen) if t.name not in judged], episodes
        )

    def _play(self, planner: AnyPlanner, played: list[Task], episodes: int | None = None) -> dict[str, dict[str, Any]]:
        config, tasks, results = self._policy.settings, self._policy.tasks, {}
        episodes = episodes or max(config.env.n_evaluator_episode, 1)
        how: tuple[int, Use, int] = episodes, "validation", config.seed
        for task in tasks.evaluated(played):
            env, team = self._envs[task], Actor(planner, task)
            if config.env.teams and len(task.teams) > 1:  # self-play shows no progress
                results[task.name] = match_scores(task, matches(env, team, RandomPlayer(task), self._players, *how))
            else:
                results[task.name] = scores(task, play(env, self._players.beside_partners(team, env), *how))
        return results

    def _judged(self, results: dict[str, dict[str, Any]]) -> list[dict[str, Any]]:
        tasks = self._policy.tasks
        return [results[task.name] for task in tasks.evaluated(tasks.judged)]

    def _judged_returns(self, results: dict[str, dict[str, Any]]) -> list[float]:
        return [value for result in self._judged(results) for value in result["returns"]]

    def _verdict(self, results: dict[str, dict[str, Any]]) -> tuple[float, float]:
        score = round(float(np.mean(self._judged_returns(results))), 12)
        wins: list[Any] = [result.get("win_rate") for result in self._judged(results)]
        stops_on_wins = self._policy.settings.env.stop_on == "win_rate" and None not in wins
        return score, float(np.mean(wins)) if stops_on_wins else score
