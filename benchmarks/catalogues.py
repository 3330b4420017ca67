"""Every registered environment of JaxMARL, mpe2, PettingZoo and Gymnasium's simple families, as far as they install.

    python benchmarks/catalogues.py [NAME ...] [--library NAME]

Each, in a process of its own, is checked against a plain loop, trained briefly, evaluated, and played through `Agent`
in its library's own loop, where every action must be legal. Writes results/catalogues.json.
"""

import argparse
import json
import os
import pkgutil
import re
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import gymnasium
import numpy as np
from keeping import keep

from lzero_marl import Agent, UserError, train
from lzero_marl.entry import check, eval_policy
from lzero_marl.tasks.adapters.spaces import as_gymnasium
from lzero_marl.utils.process import importing_jaxmarl

PACKAGES = ("mpe2", "pettingzoo.classic", "pettingzoo.butterfly", "pettingzoo.sisl")
UPDATES, PLAYED_STEPS, LONGEST_SECONDS = 16, 60, 900
BRIEF = {
    "run.threads": 1,
    "env": {"n_evaluator_episode": 0, "time_limit": PLAYED_STEPS, "collector_env_num": 2, "evaluator_env_num": 2},
    "env.rewards": "sum",  # or those whose rewards look opposed would be refused
    "policy.eval.final_episodes": 0,
}


def names(library: str) -> list[str]:
    if library == "gymnasium":
        simple = re.compile(r"gymnasium\.envs\.(classic_control|toy_text)\.")
        return [f"gym:{name}" for name, spec in gymnasium.registry.items() if simple.match(str(spec.entry_point))]
    if library == "jaxmarl":
        with importing_jaxmarl():
            return [f"jaxmarl:{name}" for name in import_module("jaxmarl").registered_envs]
    modules = [each.name for each in pkgutil.iter_modules(import_module(library).__path__)]
    versioned = [module for module in modules if re.search(r"_v\d+$", module)]
    in_turns = [f"{library}.{module}:env" for module in versioned]
    at_once = [module for module in versioned if not library.endswith("classic") or module.startswith("rps_")]
    return in_turns + [f"{library}.{module}:parallel_env" for module in at_once]


def assert_legal(action: Any, space: Any, *holders: Any) -> None:
    """The holders are masks, or observations and infos that may have one."""
    space = as_gymnasium(space)
    assert space.contains(action), f"{action!r} is outside {space}"
    for holder in holders if isinstance(space, gymnasium.spaces.Discrete) else ():
        mask = holder.get("action_mask") if isinstance(holder, Mapping) else None
        assert mask is None or mask[action], f"{action} is masked out"


def play_gymnasium(agent: Agent, env: Any) -> None:
    seen, info = env.reset(seed=0)
    for _ in range(PLAYED_STEPS):
        assert_legal(action := agent.act(seen, masks=info), env.action_space, seen, info)
        seen, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            return


def play_parallel(agent: Agent, env: Any) -> None:
    seen, infos = env.reset(seed=0)
    for _ in range(PLAYED_STEPS):
        actions = agent.act({name: seen[name] for name in env.agents}, masks=infos)
        for name in env.agents:
            assert_legal(actions[name], env.action_space(name), seen[name], infos.get(name))
        seen, *_, infos = env.step(actions)
        if not env.agents:
            return


def play_turns(agent: Agent, env: Any) -> None:
    env.reset(seed=0)
    for name in env.agent_iter(PLAYED_STEPS):
        seen, _, terminated, truncated, info = env.last()
        action = None if terminated or truncated else agent.act({name: seen}, masks={name: info})[name]
        if action is not None:
            assert_legal(action, env.action_space(name), seen, info)
        env.step(action)


def play_jaxmarl(agent: Agent, env: Any) -> None:
    import jax

    def masks_of(state: Any) -> Any:
        try:
            return getattr(env, "get_legal_moves", env.get_avail_actions)(state)
        except NotImplementedError:
            return None

    key = jax.random.PRNGKey(0)
    seen, state = env.reset(key)
    for step in range(PLAYED_STEPS):
        actions = agent.act(seen, masks=(masks := masks_of(state)))
        for name in env.agents:
            assert_legal(actions[name], env.action_space(name), masks and {"action_mask": masks[name]})
        seen, state, _, dones, _ = env.step(jax.random.fold_in(key, step), state, jax.tree.map(np.asarray, actions))
        if dones["__all__"]:
            return


def maker_and_loop(name: str) -> tuple[Callable[[], Any], Callable[[Agent, Any], None]]:
    source, _, rest = name.partition(":")
    if source == "gym":
        return lambda: gymnasium.make(rest), play_gymnasium
    if source == "jaxmarl":
        return lambda: import_module("jaxmarl").make(rest), play_jaxmarl
    return getattr(import_module(source), rest), play_turns if rest == "env" else play_parallel


def walk(name: str) -> dict[str, Any]:
    """Whether it passes, is refused with a cause, fails, or cannot be made by its own library here."""
    try:
        with importing_jaxmarl():
            make, play = maker_and_loop(name)
            env = make()
    except Exception as error:
        needs_arguments = isinstance(error, TypeError) and "required" in str(error)
        if not needs_arguments:
            return {"result": "not installed", "why": f"{type(error).__name__}: {error}"}
    try:
        (found,) = check(name)["tasks"].values()
        assert found["compared_steps"], "a seed does not repeat"
        assert not found["difference"], found["difference"]
        with tempfile.TemporaryDirectory() as folder:
            run = train(name, out=folder, max_train_iter=UPDATES, settings=BRIEF)
            (scored,) = eval_policy(run, tasks=[name], episodes=2)["tasks"].values()
            assert np.isfinite(scored["returns"]).all()
            agent = Agent.load(run)
        agent.reset(0)
        play(agent, env)
    except UserError as error:
        return {"result": "refused", "why": str(error)}
    except Exception as error:
        return {"result": "fails", "why": f"{type(error).__name__}: {error}"}
    return {"result": "passes", "compared_steps": found["compared_steps"]}


def apart(name: str) -> dict[str, Any]:
    command = [sys.executable, __file__, "--here", name]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_SECONDS)
    except subprocess.TimeoutExpired:
        return {"result": "fails", "why": f"It took over {LONGEST_SECONDS} seconds."}
    if done.returncode:
        return {"result": "fails", "why": f"It exited with {done.returncode}: {done.stderr[-300:]}"}
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    libraries = ["gymnasium", *PACKAGES, "jaxmarl"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--library", nargs="+", choices=libraries, default=libraries)
    parser.add_argument("--here", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if arguments.here:
        return print("\n" + json.dumps(walk(arguments.here)))
    results = Counter[str]()
    for name in arguments.names or [name for library in arguments.library for name in names(library)]:
        keep("catalogues", name, outcome := apart(name))
        results[outcome["result"]] += 1
    print(dict(results))


if __name__ == "__main__":
    main()
