"""JaxMARL's games under wrappers, with masks, with a common reward, and with their agents in order."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import tiny
from lzero_marl import Agent, train
from lzero_marl.data.folders import parts_under
from lzero_marl.data.reading import load_episodes
from lzero_marl.entry import check, collect, eval_policy
from lzero_marl.play import checking
from lzero_marl.play.episodes import RandomPlayer, play
from lzero_marl.tasks.adapters.forms import by_agent
from lzero_marl.utils.process import importing_jaxmarl
from test_adapters import opened

pytestmark = pytest.mark.xdist_group("jaxmarl")
with importing_jaxmarl():
    from jaxmarl.environments import spaces
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv
    from jaxmarl.wrappers.baselines import JaxMARLWrapper, LogWrapper


class Three(MultiAgentEnv):
    """It times out after three steps. Each may play only the number of the step, and is paid that times its wage."""

    max_steps = 3

    def __init__(self, wages=(1, 2)):
        super().__init__(2)
        self.wages, self.action_spaces = wages, dict.fromkeys(self.agents, spaces.Discrete(4))

    def look(self, state):
        return dict.fromkeys(self.agents, jnp.float32(state)[None])

    def get_legal_moves(self, state):
        return dict.fromkeys(self.agents, jnp.arange(4) == state)

    def reset(self, key):
        return self.look(jnp.int32(0)), jnp.int32(0)

    def step_env(self, key, state, actions):
        paid = {agent: 1.0 * wage * actions[agent] for agent, wage in zip(self.agents, self.wages, strict=True)}
        return self.look(state + 1), state + 1, paid, dict.fromkeys([*self.agents, "__all__"], state >= 2), {}


class Scaled(JaxMARLWrapper):
    def reset(self, key):
        seen, state = self._env.reset(key)
        return {agent: each + 100 for agent, each in seen.items()}, state

    def step(self, key, state, actions):
        seen, state, paid, dones, info = self._env.step(key, state, actions)
        return {a: each + 100 for a, each in seen.items()}, state, {a: 10 * r for a, r in paid.items()}, dones, info


class Overridden(Three):
    def step(self, key, state, actions):
        seen, state, paid, dones, info = super().step(key, state, actions)
        return seen, state, {agent: reward + 1 for agent, reward in paid.items()}, dones, info


class InOrder(Three):
    def look(self, state):
        return jnp.float32(jnp.stack([state, -state]))[:, None]

    def step_env(self, key, state, actions):
        first, second = actions
        return self.look(state + 1), state + 1, (1.0 * first, 2.0 * second), {"__all__": state >= 2}, {}


@pytest.mark.parametrize(
    ("make", "settings", "total", "last_seen"),
    [
        (lambda: LogWrapper(Scaled(Three())), {}, 90, 103),
        (Overridden, {}, 15, 3),
        (InOrder, {}, 9, 3),
        (partial(Three, (5, 5)), {}, 15, 3),
        (partial(Three, (5, 5)), {"env.rewards": "sum"}, 30, 3),
    ],
)
def test_returns_masks_and_the_final_observation(make, settings, total, last_seen, monkeypatch):
    task = opened(make, **settings)
    (played,) = play(task.vector_env(1, task.options), RandomPlayer(task), 1, "test", 0, whole=True)
    assert (played.phi[0], played.record.entities[-1, 0, 0, -1], played.terminated) == (total, last_seen, False)
    monkeypatch.setattr(checking, "EPISODES", 1)
    (found,) = check(make, settings=settings)["tasks"].values()
    assert (found["compared_steps"], found["difference"]) == (48, "")


@pytest.mark.parametrize("is_common", [True, False])
def test_a_reward_that_random_play_never_finds_is_common_if_it_is_computed_alike(is_common):
    class Sparse(Three):
        @partial(jax.jit, static_argnums=0)
        def step_env(self, key, state, actions):
            seen, state, _, dones, info = super().step_env(key, state, actions)
            paid = {agent: 1.0 * (actions["agent_0" if is_common else agent] == 3) for agent in self.agents}
            return seen, state, paid, dones, info

    assert opened(lambda: Scaled(Sparse())).common_reward == is_common


def test_each_agent_gets_only_its_own_part_of_stacked_arrays():
    given = {"grid": np.arange(6).reshape(2, 3), "bag": np.arange(10).reshape(5, 2)}
    second = by_agent(["a", "b"], given, "observation")["b"]
    assert (second["grid"].tolist(), second["bag"].tolist()) == ([3, 4, 5], [1, 3, 5, 7, 9])


def test_a_dataset_of_summed_rewards_is_read_as_the_task_counts_them():
    make = partial(Three, (5, 5))
    parts = parts_under(collect("random", make, "random", 2, out="data", settings={"env.rewards": "sum"}))
    read = [load_episodes(parts, opened(make, **{"env.rewards": how}), None).returns.tolist() for how in (None, "sum")]
    assert read == [[15, 15], [30, 30]]


class Dice(Three):
    """It pays for a number that its state holds, and if `tossed` for one from the step's key or the state's own."""

    def __init__(self, tossed=""):
        super().__init__()
        self.tossed = tossed

    def get_legal_moves(self, state):
        return dict.fromkeys(self.agents, jnp.ones(4, bool))

    def reset(self, key):
        return self.look(0), {"steps": jnp.int32(0), "digit": jax.random.randint(key, (), 0, 4), "key": key}

    def step_env(self, key, state, actions):
        kept, own = jax.random.split(state["key"])
        wanted = jax.random.randint(key if self.tossed == "step" else own, (), 0, 4) if self.tossed else state["digit"]
        right = {agent: 1.0 * (actions[agent] == wanted) for agent in self.agents}
        state = state | {"steps": state["steps"] + 1, "key": kept}
        dones = dict.fromkeys([*self.agents, "__all__"], state["steps"] == self.max_steps)
        return self.look(0), state, right, dones, {"hint": right, "right": right}


def test_it_is_planned_in_with_other_chance_and_gives_shaping_and_metrics():
    settings = {"env__shaping": "hint", "env__metrics": ["right"], "env__rewards": "sum", "env__n_evaluator_episode": 0}
    run, simulator = train(tiny.config([Dice], updates=1, **settings), out="run"), {"policy.search.model": "simulator"}
    assert torch.load(run / "ckpt/ckpt_latest.pth.tar")["training"]["buffer"]["columns"]["shaping"].any()
    tasks = [Dice, partial(Dice, "step"), partial(Dice, "state")]
    known, *tossed = eval_policy(run, tasks=tasks, episodes=16, simulations=256, settings=simulator)["tasks"].values()
    assert known["return_mean"] > 5 and known["right"] > 0.8 and max(each["return_mean"] for each in tossed) < 2.5
    seen, state = Dice().reset(jax.random.PRNGKey(0))
    assert (
        int(state["digit"])
        in Agent.load(run, simulations=256, settings=simulator)
        .act(seen, Dice().get_legal_moves(state), env=state)
        .values()
    )
