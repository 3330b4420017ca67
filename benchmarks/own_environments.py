"""PettingZoo environments that are not in the zoo, trained and played as docs/environments/own.md shows.

Each has one seed. Pistonball needs `pip install pymunk`. Writes results/own_environments.json.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from keeping import keep

import lzero_marl


def speaker_listener() -> Any:
    from mpe2 import simple_speaker_listener_v4

    return simple_speaker_listener_v4.parallel_env()


def reference() -> Any:
    from mpe2 import simple_reference_v3

    return simple_reference_v3.parallel_env()


def line() -> Any:
    from mpe2 import simple_line_v2

    return simple_line_v2.parallel_env()


def pistonball() -> Any:
    from pettingzoo.butterfly import pistonball_v6

    # With no render_mode it draws nothing, and every observation is the same picture.
    return pistonball_v6.parallel_env(n_pistons=6, continuous=False, max_cycles=50, render_mode="rgb_array")


STEPS = {speaker_listener: 20_000, line: 20_000, reference: 20_000, pistonball: 12_000}
# Pistonball is slow to step, and hands every piston the same reward.
SETTINGS = {pistonball: {"env.rewards": "shared", "policy.learn.update_per_collect": 32, "policy.eval.eval_freq": 1000}}


def play(env: Any, act: Callable[[dict[str, Any]], dict[str, Any]], episodes: int = 100) -> dict[str, float]:
    returns = np.zeros(episodes)
    for episode in range(episodes):
        observations, _ = env.reset(seed=episode)
        while env.agents:
            observations, rewards, *_ = env.step(act({name: observations[name] for name in env.agents}))
            returns[episode] += sum(rewards.values())
    return {"mean": returns.mean(), "error": returns.std(ddof=1) / episodes**0.5}


def measure(make: Callable[[], Any], out: Path) -> dict[str, Any]:
    run = lzero_marl.train(
        make, out=out, max_env_step=STEPS[make], settings={"run.threads": 1} | SETTINGS.get(make, {})
    )
    agent, env = lzero_marl.Agent.load(run), make()
    agent.reset(seed=0)
    for number, name in enumerate(env.possible_agents):
        env.action_space(name).seed(number)
    random = play(env, lambda observations: {name: env.action_space(name).sample() for name in observations})
    return {"steps": STEPS[make], "team": play(env, agent.act), "random": random}


def main() -> None:
    parser, makers = argparse.ArgumentParser(description=__doc__), {make.__name__: make for make in STEPS}
    parser.add_argument("names", nargs="*", default=list(makers), help=", ".join(makers))
    parser.add_argument("--out", type=Path, default=Path("runs/own_environments"))
    args = parser.parse_args()
    for name in args.names:
        keep("own_environments", name, measure(makers[name], args.out / name))


if __name__ == "__main__":
    main()
