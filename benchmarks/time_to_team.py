"""Steps and seconds to a return of 0.9 on LBF 8x8-2p-2f-coop, beside DI-engine's own MAPPO and QMIX.

Every run gets one thread and the same entity rows and masks, and is judged by 32 episodes on validation seeds.
Seconds include evaluation and leave out imports. Writes results/time_to_team.json.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from keeping import keep
from tabulate import tabulate

TASK, GOAL, EPISODES = "Foraging-8x8-2p-2f-coop-v3", 0.9, 32
OURS, THEIRS = ["lbf_ez", "lbf_mz"], ["mappo", "qmix"]


def run_ours(name: str, seed: int) -> list[tuple[int, float, float]]:
    from lzero_marl import train
    from lzero_marl.runs.metrics import read_metrics

    settings = {"run.threads": 1, "env.stop_value": GOAL, "policy.eval": {"final_episodes": 0, "eval_freq": 128}}
    rows = read_metrics(train(name, out="run", seed=seed, settings=settings) / "metrics.jsonl")
    return [(row["env_step"], row["seconds"], row["return_mean"]) for row in rows if row["kind"] == "eval"]


def baseline_policy(name: str, agents: int, size: int, actions: int) -> dict[str, Any]:
    """Near DI-engine's cooperative examples, with smaller networks and more frequent updates, as suits one core."""
    if name == "mappo":
        shapes = {"agent_obs_shape": size, "global_obs_shape": agents * size, "action_shape": actions}
        return {
            "multi_agent": True,
            "action_space": "discrete",
            "model": {"agent_num": agents, **shapes, "actor_head_hidden_size": 128, "critic_head_hidden_size": 128},
            "learn": {"epoch_per_collect": 4, "batch_size": 400, "learning_rate": 5e-4, "entropy_weight": 0.001},
            "collect": {"n_sample": 1600, "unroll_len": 1, "discount_factor": 0.99, "gae_lambda": 0.95},
            "eval": {"evaluator": {"eval_freq": 160}},
        }
    shapes = {"obs_shape": size, "global_obs_shape": agents * size, "action_shape": actions}
    return {
        "model": {"agent_num": agents, **shapes, "hidden_size_list": [128, 64]},
        "learn": {"update_per_collect": 16, "batch_size": 32, "learning_rate": 5e-4, "target_update_theta": 0.01},
        "collect": {"n_sample": 80, "unroll_len": 10, "env_num": 16},
        "eval": {"env_num": EPISODES, "evaluator": {"eval_freq": 160}},
        "other": {
            "eps": {"type": "linear", "start": 1.0, "end": 0.05, "decay": 50_000},
            "replay_buffer": {"replay_buffer_size": 20_000},
        },
    }


def run_theirs(name: str, seed: int, limit: float) -> list[tuple[int, float, float]]:
    from lzero_marl.envs import TeamEnv
    from lzero_marl.envs.runtime import ENV_REGISTRY, quiet
    from lzero_marl.tasks import find_task
    from lzero_marl.tasks.batching import observe
    from lzero_marl.utils.seeds import episode_seed

    with quiet():
        from ding.entry import serial_pipeline, serial_pipeline_onpolicy
        from ding.worker import InteractionSerialEvaluator
        from easydict import EasyDict
    logging.disable(logging.WARNING)
    task, curve = find_task(TASK), []

    @ENV_REGISTRY.register("flat_team")
    class FlatEnv(TeamEnv):
        def seed(self, given: int, dynamic_seed: bool = True) -> None:
            super().seed(given if dynamic_seed else episode_seed("validation", seed, given - seed), dynamic_seed)

        def _observation(self, observations: Any) -> dict[str, Any]:
            seen = observe(task, super()._observation(observations)["agent_state"])
            own = seen.entities.reshape(task.num_agents, -1)
            state = np.stack([np.roll(own, -i, 0).ravel() for i in range(len(own))]) if name == "mappo" else own.ravel()
            return {"agent_state": own, "global_state": state, "action_mask": seen.legal.astype(np.float32)}

    evaluate = InteractionSerialEvaluator.eval

    def recorded(self: Any, _: Any, train_iter: int, envstep: int) -> tuple[bool, Any]:
        stop, info = evaluate(self, None, train_iter, envstep)
        curve.append((envstep, time.monotonic() - start, float(np.mean(info["eval_episode_return"]))))
        return stop or curve[-1][1] > limit, info

    InteractionSerialEvaluator.eval = recorded
    env = {"tasks": [TASK], "collector_env_num": 16, "evaluator_env_num": EPISODES, "n_evaluator_episode": EPISODES}
    policy = baseline_policy(name, task.num_agents, task.num_entities * task.entity_size, task.num_actions)
    main = EasyDict(exp_name="run", env=env | {"stop_value": GOAL}, policy=policy | {"cuda": False})
    create = EasyDict(env={"type": "flat_team"}, env_manager={"type": "base"}, policy={"type": name.removeprefix("ma")})
    start = time.monotonic()
    (serial_pipeline_onpolicy if name == "mappo" else serial_pipeline)((main, create), seed=seed)
    return curve


def in_a_process(name: str, seed: int, limit: float) -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, Path(__file__).resolve(), "--one", name, "--seeds", str(seed), "--limit", str(limit)]
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        done = subprocess.run(command, cwd=folder, env=os.environ | threads, capture_output=True, text=True)
        if done.returncode:
            raise SystemExit(done.stderr)
        curve = json.loads(Path(folder, "curve.json").read_text())
    steps, seconds, score = curve[-1]
    outcome = "reached" if score >= GOAL else f"stopped; best return {max(point[2] for point in curve):.2f}"
    keep("time_to_team", f"{name}/seed{seed}", {"steps": steps, "seconds": seconds, "outcome": outcome})
    return [name, seed, steps, round(seconds), outcome]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=OURS + THEIRS, default=THEIRS + OURS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--baseline-seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--limit", type=float, default=900, help="seconds after which a baseline is stopped")
    parser.add_argument("--jobs", type=int, default=2, help="runs side by side; at most one per core")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one:
        seed = args.seeds[0]
        curve = run_ours(args.one, seed) if args.one in OURS else run_theirs(args.one, seed, args.limit)
        Path("curve.json").write_text(json.dumps(curve))
        return
    runs = [(name, seed) for name in args.methods for seed in (args.seeds if name in OURS else args.baseline_seeds)]
    with ThreadPoolExecutor(args.jobs) as pool:
        rows = list(pool.map(lambda run: in_a_process(*run, args.limit), runs))
    print(tabulate(rows, ["method", "seed", "steps", "seconds", ""], "github", intfmt=","))


if __name__ == "__main__":
    main()
