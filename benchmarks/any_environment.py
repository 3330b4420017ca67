"""Other libraries' environments and the tutorial's, from one call with the default settings.

    python benchmarks/any_environment.py [NAME ...] [--seeds 0 1 2]

Each run's best checkpoint plays episodes that training never saw. Writes results/any_environment.json.
"""

import argparse
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from keeping import RESULTS, keep

from lzero_marl import Agent, train
from lzero_marl.agent.actor import Actor
from lzero_marl.agent.loading import load_config_of, load_planner
from lzero_marl.entry import eval_policy
from lzero_marl.play.episodes import RandomPlayer, evaluating, play, scores
from lzero_marl.play.players import Players
from lzero_marl.play.rivals import match_scores, matches
from lzero_marl.tasks import TaskSet
from lzero_marl.tasks.fitting import with_tasks
from lzero_marl.utils import user_code

sys.path.append(str(RESULTS.parent / "examples/tutorial"))
from beach import Beach, entities

EPISODES, TEST_SEED, BATCH = 200, 2024, 64
TREASURE = "gym:mo_gymnasium:deep-sea-treasure-v0"
GATHERING = "momaland.envs.item_gathering.moitem_gathering_v0:parallel_env"
# Training has each feature alone, and their sum.
TREASURE_WEIGHTS, GATHERING_WEIGHTS = [(0.2, 0.8), (0.35, 0.65), (0.8, 0.2)], [(1, -1, 0.5), (0.5, 1, -1)]
SCALAR = {"policy.type": "ma_efficientzero"}
Row = dict[str, Any]


def trained(task: Any, folder: Path, seed: int, steps: int, settings: dict[str, Any] | None = None) -> Path:
    quiet = {"run.threads": 1, "policy.eval.final_episodes": 0}
    return train(task, out=folder, seed=seed, max_env_step=steps, settings=quiet | (settings or {}))


def played(run: Path, task: Any, seed: int, episodes: int = EPISODES, **options: Any) -> dict[str, Any]:
    (row,) = eval_policy(run, tasks=[task], episodes=episodes, seed=TEST_SEED + seed, **options)["tasks"].values()
    return row


def at_random(run: Path, task: Any, seed: int, episodes: int = EPISODES, reward: Any = None) -> dict[str, Any]:
    """From the same starting states."""
    config = with_tasks(load_config_of(run, {}), [user_code.admit(task)])
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        (opened,), how = tasks.trained, (episodes, "test", TEST_SEED + seed)
        env, random = envs[opened], RandomPlayer(opened)
        if len(opened.teams) > 1:
            return match_scores(opened, matches(env, random, random, Players(config), *how))
        return scores(opened, play(env, random, *how), reward)


def summed_features(run: Path, task: Any, seed: int, reward: Any) -> np.ndarray:
    """[D], the mean over episodes, when the team plays for `reward` or else for the task's own."""
    planner, config = load_planner(run, {})
    config = with_tasks(config, [user_code.admit(task)])
    tasks = TaskSet(config.env)
    with evaluating(config, tasks) as envs:
        (opened,) = tasks.trained
        episodes = play(envs[opened], Actor(planner, opened, reward), EPISODES, "test", TEST_SEED + seed)
    return np.mean([episode.phi for episode in episodes], 0)


def plain(task: str, steps: int, episodes: int, folder: Path, seed: int, every: int = 500) -> dict[str, Row]:
    """`every` so many updates it is evaluated, which changes nothing that is learned."""
    run = trained(task, folder, seed, steps, {"policy.eval.eval_freq": every})
    team, random = (each(run, task, seed, episodes)["return_mean"] for each in (played, at_random))
    return {task: {"steps": steps, "team": team, "random": random}}


def tic_tac_toe(folder: Path, seed: int) -> dict[str, Row]:
    task, steps = "pettingzoo.classic.tictactoe_v3:env", 100_000
    run = trained(task, folder, seed, steps, {"env.teams": {"x": ["player_1"], "o": ["player_2"]}})
    team, random = played(run, task, seed, 500, opponent="random"), at_random(run, task, seed, 500)
    row = {"steps": steps, "team": team["loss_rate"], "random": random["loss_rate"]}
    return {"tic-tac-toe, share lost to a random player": row}


def new_weights(label: str, task: str, features: list[str], weights: Any, folder: Path, seed: int) -> dict[str, Row]:
    """Weights on a vector reward that were not trained on, against a run that was trained for them alone."""
    steps, settings, rows = 12_000, {"env.features": features}, {}
    run = trained(task, folder / "all", seed, steps, settings)
    for w in weights:
        reward = dict(zip(features, w, strict=True))
        rewarded = task + "".join(f"@{name}={weight}" for name, weight in reward.items())
        expert = trained(rewarded, folder / "_".join(map(str, w)), seed, steps, settings | SCALAR)
        rows[f"{label}, weights {', '.join(map(str, w))}"] = {
            "steps": steps,
            "team": played(run, task, seed, reward=reward)["return_mean"],
            "random": at_random(run, task, seed, reward=reward)["return_mean"],
            "unchanged": float(summed_features(run, task, seed, None) @ w),
            "trained for it": played(expert, rewarded, seed)["return_mean"],
            "features": summed_features(run, task, seed, reward).tolist(),
        }
    return rows


def tutorial(folder: Path, seed: int) -> dict[str, Row]:
    """A reward that was not trained on, against a team of the same size that was trained for it alone."""
    steps, reward = 24_000, {"cans": 1, "shells": -1}
    settings = {"env.entities": entities, "env.features": list(reward)}
    run, rows = trained(Beach, folder / "both", seed, steps, settings), {}
    for robots in (2, 3):
        task, rewarded = partial(Beach, robots), partial(Choosy, robots)
        expert = trained(rewarded, folder / f"choosy{robots}", seed, steps, {"env.entities": entities})
        rows[f"the tutorial, {robots} robots, cans less shells"] = {
            "steps": steps,
            "team": played(run, task, seed, reward=reward)["return_mean"],
            "random": at_random(run, task, seed, reward=reward)["return_mean"],
            "unchanged": played(run, rewarded, seed)["return_mean"],
            "trained for it": played(expert, rewarded, seed)["return_mean"],
        }
    return rows


class Choosy(Beach):
    def step(self, actions: dict[str, int]) -> tuple[dict, ...]:
        observations, _, terminations, truncations, infos = super().step(actions)
        rewards = {agent: info["cans"] - info["shells"] for agent, info in infos.items()}
        return observations, rewards, terminations, truncations, infos


def batch_cost(folder: Path) -> float:
    """The time of one `act` for many environments, over that of one call for each. The two take turns."""
    agent = Agent.load(trained(Beach, folder, 0, 256, {"env.entities": entities}), entities=entities)
    batch, ratios = [Beach().reset(seed)[0] for seed in range(BATCH)], []
    for _ in range(50):
        start = time.process_time()
        agent.act(batch)
        middle = time.process_time()
        for observations in batch:
            agent.act(observations)
        ratios.append((middle - start) / (time.process_time() - middle))
    return float(np.median(ratios))


CASES: dict[str, Callable[[Path, int], dict[str, Row]]] = {
    "cartpole": partial(plain, "gym:CartPole-v1", 20_000, 100),
    "pendulum": partial(plain, "gym:Pendulum-v1", 20_000, 100),
    "overcooked": partial(plain, "jaxmarl:overcooked", 300_000, 128, every=600),
    "tic-tac-toe": tic_tac_toe,
    "tutorial": tutorial,
    "deep-sea-treasure": partial(new_weights, "deep-sea-treasure", TREASURE, ["treasure", "time"], TREASURE_WEIGHTS),
    "item-gathering": partial(new_weights, "item gathering", GATHERING, ["red", "green", "blue"], GATHERING_WEIGHTS),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/any_environment"))
    parser.add_argument("--batch", action="store_true", help="only time acting on a batch of environments")
    args = parser.parse_args()
    if args.batch:
        return print(f"{BATCH} environments at once cost {batch_cost(args.out / 'batch'):.3f} of {BATCH} calls.")
    for name in args.names:
        for seed in args.seeds:
            for label, row in CASES[name](args.out / name / f"seed{seed}", seed).items():
                keep("any_environment", f"{label}/seed{seed}", row)


if __name__ == "__main__":
    main()
