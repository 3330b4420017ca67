"""Plays an exact number of evaluation episodes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from lzero_marl.actions import all_legal, random_actions
from lzero_marl.agent import choose_task_vector
from lzero_marl.data.episodes import Episodes, joined
from lzero_marl.envs import step_all
from lzero_marl.errors import UserError
from lzero_marl.experience import played_episode
from lzero_marl.explaining import explain
from lzero_marl.fitting import observe_teams, reward_weights
from lzero_marl.model import Actor
from lzero_marl.policy.team import Observations, Watch, act
from lzero_marl.report.inspector import Inspected
from lzero_marl.runtime import BaseEnvManager
from lzero_marl.seeds import Use, episode_seed, stream
from lzero_marl.tasks import feature_weights, find_task

MAX_FAILURES, MAX_FRAMES = 10, 500  # of an engine in one evaluation; of an episode in a replay
Team = Callable[[Observations, np.random.Generator], Mapping[int, np.ndarray]]


class Played(NamedTuple):
    seed: int
    transitions: list[dict[str, Any]]
    phi: np.ndarray  # [D] summed over the episode
    info: dict[str, Any]  # the last step's


def planning_team(
    actor: Actor, task: str, reward: Mapping[str, float] | None = None, reasons: list[dict[str, Any]] | None = None
) -> Team:
    """`reasons` gets, for each step, the decisions of the first team in the batch: at first, those of episode 0."""
    rules = find_task(task)
    w = reward_weights(actor.model.spec, rules, reward)

    def watch(result: Any, legal: np.ndarray, memories: np.ndarray) -> None:
        if reasons is not None and len(reasons) < MAX_FRAMES:
            playing = np.flatnonzero(rules.alive(memories[:, 0])).tolist()
            reasons.append({rules.agent_names[i]: explain(actor, rules, result, legal, w, i) for i in playing})

    return following_team(actor, choose_task_vector(actor, rules, w), w, watch)


def following_team(actor: Actor, z: np.ndarray, w: np.ndarray, watch: Watch | None = None) -> Team:
    def team(data: Observations, rng: np.random.Generator) -> dict[int, np.ndarray]:
        rows = (len(data), 1)
        output = act(actor, data, np.tile(z, rows), np.tile(w, rows), rng, evaluating=True, watch=watch)
        return {i: decision["action"] for i, decision in output.items()}

    return team


def random_team(data: Observations, rng: np.random.Generator) -> dict[int, np.ndarray]:
    """Uniform over each agent's legal actions."""
    teams = [(find_task(obs["task"]), obs["agent_state"]) for obs in data.values()]
    actions = random_actions(observe_teams(teams).legal, rng, teams[0][0].action_parts)
    return dict(zip(data, actions.reshape(len(data), -1), strict=True))


def play(
    env: BaseEnvManager,
    team: Team,
    task: str,
    frames: int,
    episodes: int,
    use: Use,
    seed: int,
    first: int = 0,
    keep: bool = False,
) -> list[Played]:
    """Episode i has seed number `first` + i. Every one that starts is finished, so short ones are not favoured.

    With `keep`, transitions hold their observations.
    """
    rng, failures = stream(use, seed, first), 0
    played: list[Played] = []
    live: dict[int, Played] = {}
    while live or len(played) < episodes:
        for i in [i for i in range(env.env_num) if i not in live][: episodes - len(played)]:
            live[i] = Played(
                episode_seed(use, seed, first + len(played)), [], np.zeros(len(find_task(task).features)), {}
            )
            played.append(live[i])
            env.reset({i: {"task": task, "seed": live[i].seed, "frames": frames}})
        ready = env.ready_obs
        actions = team({i: ready[i] for i in live}, rng)
        for i, timestep in step_all(env, actions).items():
            if timestep.info.get("dropped"):  # the engine failed, so the episode starts again
                if (failures := failures + 1) > MAX_FAILURES:
                    raise UserError(f"The engine of {task} has failed {failures} times in one evaluation.")
                live[i].transitions.clear()
                live[i].phi[:] = 0
                env.reset({i: {"task": task, "seed": live[i].seed, "frames": frames}})
                continue
            kept = {"obs": ready[i], "next_obs": timestep.obs} if keep else {}
            live[i].transitions.append({"action": actions[i], **kept, **timestep.info})
            live[i].phi[:] += timestep.info["phi"]
            if timestep.done:
                live.pop(i).info.update(timestep.info)
    return played


def record(env: BaseEnvManager, team: Team, task: str, frames: int, episodes: int, seed: int, first: int) -> Episodes:
    played = play(env, team, task, frames, episodes, "recording", seed, first, keep=True)
    return joined([played_episode(find_task(task), episode.transitions)[0] for episode in played])


def scores(task: str, played: Sequence[Played], reward: Mapping[str, float] | None = None) -> dict[str, Any]:
    """`returns`, `return_mean` and, where the task has them, `win_rate` and the means of its own statistics."""
    w = _weights(task, reward)
    returns = [float(episode.phi @ w) for episode in played]
    result = {"returns": returns, "return_mean": float(np.mean(returns))}
    if all("won" in episode.info for episode in played):
        result["win_rate"] = float(np.mean([episode.info["won"] for episode in played]))
    stats = [episode.info.get("stats", {}) for episode in played]
    return result | {name: float(np.mean([each[name] for each in stats])) for name in stats[0]}


def inspected(
    task: str, episode: Played, reasons: list[dict[str, Any]], reward: Mapping[str, float] | None
) -> Inspected:
    rewards = [float(step["phi"] @ _weights(task, reward)) for step in episode.transitions]
    return Inspected(find_task(task), rewards, reasons[: len(rewards)], draw(task, [episode])[:-1])


def _weights(task: str, reward: Mapping[str, float] | None) -> np.ndarray:
    return np.array(find_task(task).weights) if reward is None else feature_weights(find_task(task), reward)


def optimum_share(task: str, played: Sequence[Played], reward: Mapping[str, float]) -> float | None:
    """The return over that of a team that takes all of each rewarded feature and none of the rest, if that is known."""
    w = feature_weights(find_task(task), reward)
    if not all("available" in episode.info for episode in played):
        return None
    best = sum(episode.info["available"] @ np.maximum(w, 0) for episode in played)
    return float(sum(episode.phi @ w for episode in played) / best) if best else None


def draw(task: str, played: Sequence[Played]) -> list[np.ndarray]:
    """The frames of these episodes, played again from their seeds and actions; none if the task cannot be drawn."""
    frames, rules = [], find_task(task)
    with closing(rules.simulator()) as simulator:
        for episode in played:
            observations = simulator.reset(episode.seed)
            if (first := simulator.render()) is None:
                return []
            frames.append(first)
            for step in episode.transitions[:MAX_FRAMES]:
                if not all_legal(step["action"], rules.observe(rules.flatten(observations)).legal, rules.action_parts):
                    break  # the environment does not repeat itself
                transition = simulator.step(step["action"])
                observations = transition.observations
                frames.append(np.asarray(simulator.render()))
                if transition.terminated or transition.truncated:
                    break
            frames.append(frames[-1])  # a pause between episodes
    return frames
