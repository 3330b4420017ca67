"""Each library's environment in the loop that its manual shows. It is the oracle for the adapters, so it uses none.

A loop takes, for each step, an action for every agent in order. For each step it yields their rewards, each summed if
it is a vector, and whether the episode is over.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lzero_marl.tasks.adapters.games import seeded_reset
from lzero_marl.tasks.adapters.spaces import as_array

Moves = Sequence[Sequence[Any]]
Steps = Iterator[tuple[list[float], bool]]


def parallel(env: Any, seed: int, moves: Moves) -> Steps:
    seeded_reset(env, seed)
    playing = list(env.agents)
    for move in moves:
        actions = dict(zip(env.possible_agents, move, strict=True))
        _, rewards, *endings, _ = env.step({agent: actions[agent] for agent in playing})
        playing = [agent for agent in env.agents if not any(ends.get(agent) or ends.get("__all__") for ends in endings)]
        yield [_total(rewards.get(agent, 0)) for agent in env.possible_agents], not playing


def turns(env: Any, seed: int, moves: Moves) -> Steps:
    seeded_reset(env, seed)
    paid, done, played = dict.fromkeys(env.possible_agents, 0.0), set(), 0
    for agent in env.agent_iter():
        _, reward, terminated, truncated, _ = env.last()
        paid[agent] += 0.0 if agent in done else _total(reward)
        if terminated or truncated:
            done.add(agent)
            env.step(None)
            if done >= set(env.agents):
                break
            continue
        if played:
            yield list(paid.values()), False
            paid = dict.fromkeys(paid, 0.0)
        if played == len(moves):
            return
        env.step(moves[played][env.possible_agents.index(agent)])
        played += 1
    yield list(paid.values()), True


def _gymnasium(join: Callable[[Sequence[Any]], Any]) -> Callable[[Any, int, Moves], Steps]:
    def loop(env: Any, seed: int, moves: Moves) -> Steps:
        seeded_reset(env, seed)
        for move in moves:
            _, reward, *endings, _ = env.step(join(move))
            is_one_each = len(move) > 1 and as_array(reward).shape[:1] == (len(move),)
            done = as_array(endings[0]).astype(bool) | as_array(endings[-1]).astype(bool)
            yield list(map(_total, reward)) if is_one_each else [_total(reward)] * len(move), bool(done.all())

    return loop


def _jaxmarl(is_by_name: bool) -> Callable[[Any, int, Moves], Steps]:
    def loop(env: Any, seed: int, moves: Moves) -> Steps:
        import jax

        key, dones = jax.random.PRNGKey(seed), dict[Any, Any]()
        _, state = env.reset(key)
        for step, move in enumerate(moves):
            actions = {
                agent: jax.tree.map(np.zeros_like if dones.get(agent) else np.asarray, action)
                for agent, action in zip(env.agents, move, strict=True)
            }
            native = actions if is_by_name else tuple(actions.values())
            _, state, rewards, dones, _ = env.step(jax.random.fold_in(key, step), state, native)
            in_order = [rewards.get(agent, 0) for agent in env.agents] if isinstance(rewards, Mapping) else rewards
            yield list(map(_total, in_order)), bool(dones["__all__"]) or all(map(dones.get, env.agents))

    return loop


def _total(reward: Any) -> float:
    return float(as_array(reward).sum())


LOOPS: dict[str, Callable[[Any, int, Moves], Steps]] = {  # by the adapter's name for the library
    "parallel": parallel,
    "turns": turns,
    "single": _gymnasium(lambda move: move[0]),
    "tuple": _gymnasium(tuple),
    "ding": _gymnasium(lambda move: move[0] if isinstance(move[0], dict | tuple) else np.atleast_1d(move[0])),
    "ding_team": _gymnasium(np.array),
    "jaxmarl": _jaxmarl(True),
    "jaxmarl_in_order": _jaxmarl(False),
}
