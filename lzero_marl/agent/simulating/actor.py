"""An actor that decides by playing ahead in copies of its environment. Axes: V environments, N agents."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Actor, Decision, Exploring
from lzero_marl.agent.explaining import described
from lzero_marl.agent.planner import Planner
from lzero_marl.agent.simulating.guide import Findings, Guide, Position, unsearched
from lzero_marl.agent.simulating.joint_actions import search_joint_actions
from lzero_marl.agent.simulating.turns import search_turns
from lzero_marl.tasks import Seen, Task, VectorEnv
from lzero_marl.tasks.copies import ListEnv
from lzero_marl.tasks.fork_checks import check_forks
from lzero_marl.utils.actions import split
from lzero_marl.utils.sandbox import Sandbox


def actor_in(env: VectorEnv, planner: AnyPlanner, reward: Mapping[str, float] | None = None) -> Actor:
    """The one that `policy.search.model` asks for."""
    if not planner.config.search.simulator_steps:
        return Actor(planner, env.task, reward)
    if isinstance(env, ListEnv):
        check_forks(env.task)
    actor = SimulatingActor(planner, env.task, reward)
    actor.env = env
    return actor


class SimulatingActor(Actor):
    """It is centralised: one search sees every agent's observation, and all that the simulator holds."""

    env: VectorEnv  # where the episodes that it is asked about are

    def __init__(
        self,
        planner: AnyPlanner,
        task: Task,
        reward: Mapping[str, float] | None = None,
        vectors: np.ndarray | None = None,
    ) -> None:
        assert isinstance(planner, Planner)
        super().__init__(planner, task, reward, vectors)
        self._guide = Guide(planner, task, self.w)

    @property
    def simulator_steps(self) -> int:
        return self._guide.steps

    def act(
        self, envs: np.ndarray, seen: Seen, rng: np.random.Generator, exploring: Exploring | None = None
    ) -> Decision:
        """What it would play with no simulator is the action to beat."""
        before = self.perception.forks(envs)
        calm = exploring and exploring._replace(epsilon=0 * exploring.epsilon, shown=None)
        usual = super().act(envs, seen, rng, calm)
        if not seen.acting.any():
            return usual
        self._guide.is_training = exploring is not None
        everyone = self.task.look(seen.obs)._replace(legal=seen.legal)  # with opponents and partners in play
        z = self.followed if exploring is None else exploring.z
        wanted = np.tile(self.w, (len(z), 1)) if exploring is None else z
        weights = wanted if self._guide.by_name else np.ones((len(z), 1))
        with Sandbox(int(rng.integers(2**31))) as sandbox:
            appraisal = self._guide.appraise(before, np.arange(len(envs)), everyone, z)
            position = Position(self.env, envs, before, appraisal, seen.acting, z, weights, sandbox)
            found = self._search(position, usual.columns.actions, rng)
        searched, actions = usual.searched, found.action.copy()
        if exploring:
            actions[searched] = self._explored(
                actions[searched], usual.columns.legal[searched], searched, rng, exploring
            )
        self.perception.note_actions(envs, usual.columns, actions)
        columns = usual.columns.plus(actions=actions, policy=found.policy.astype(np.float32))
        return Decision(columns, Findings(*(column[searched] for column in found)), searched)

    def explain(self, decision: Decision, place: int, agent: int) -> dict[str, Any]:
        if not isinstance(found := decision.search, Findings):
            return super().explain(decision, place, agent)
        row, legal = decision.row(place, agent), decision.columns.legal[place, agent]
        worth = dict(zip(self.task.features, self.w, strict=True)) if self._guide.by_name else {"reward": 1.0}
        line = [split(found.action[row], len(legal), self.task.action_parts), *found.later[row]]
        return described(self.task, found, row, legal, worth, line)

    def _search(self, position: Position, usual: np.ndarray, rng: np.random.Generator) -> Findings:
        """Rivals who move at once each search for themselves, with a share of the steps."""
        found, steps = unsearched(position, usual, self.task), self.planner.config.search.simulator_steps
        if self.task.takes_turns and self.task.action_parts == 1:
            search_turns(self._guide, position, steps, found, rng)
            return found
        teams = [team for team, members in enumerate(self.task.teams.values()) if position.deciding[:, members].any()]
        for team in teams:
            search_joint_actions(self._guide, position, team, steps // len(teams), found, rng)
        return found
