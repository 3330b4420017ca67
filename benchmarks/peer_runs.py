"""One training run of ours or of a peer, as a curve. `time_to_team.py` starts each in a process of its own.

Seconds include evaluation, and leave out imports.
"""

import json
import logging
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

EPISODES = 32
Curve = list[tuple[int, float, float]]  # steps, seconds and mean return


def run_ours(config: str, steps: int, seed: int) -> Curve:
    from lzero_marl import train
    from lzero_marl.runs.metrics import read_metrics

    evaluation = {"env.n_evaluator_episode": EPISODES, "policy.eval": {"final_episodes": 0, "eval_freq": 128}}
    folder = train(config, out="run", seed=seed, max_env_step=steps, settings={"run.threads": 1} | evaluation)
    rows = read_metrics(folder / "metrics.jsonl")
    return [(row["env_step"], row["seconds"], row["return_mean"]) for row in rows if row["kind"] == "eval"]


def recording(evaluator: Any, limit: float) -> Curve:
    """A curve that fills as this class of evaluator plays. It stops the run after `limit` seconds."""
    curve: Curve = []
    evaluate, start = evaluator.eval, time.monotonic()

    def recorded(self: Any, _: Any, train_iter: int, envstep: int) -> tuple[bool, Any]:
        _, info = evaluate(self, None, train_iter, envstep)
        curve.append((envstep, time.monotonic() - start, float(np.mean(info["eval_episode_return"]))))
        return curve[-1][1] > limit, info

    evaluator.eval = recorded
    return curve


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


def run_di_engine(name: str, task_id: str, limit: float, seed: int) -> Curve:
    """It gets our entity rows and masks, and is judged on the same episodes."""
    from lzero_marl.envs import TeamEnv
    from lzero_marl.envs.runtime import ENV_REGISTRY, quiet
    from lzero_marl.tasks import Seen, find_task
    from lzero_marl.utils.seeds import episode_seed

    with quiet():
        from ding.entry import serial_pipeline, serial_pipeline_onpolicy
        from ding.worker import InteractionSerialEvaluator
        from easydict import EasyDict
    task = find_task(task_id)

    @ENV_REGISTRY.register("flat_team")
    class FlatEnv(TeamEnv):
        def seed(self, given: int, dynamic_seed: bool = True) -> None:
            super().seed(given if dynamic_seed else episode_seed("validation", seed, given - seed), dynamic_seed)

        def _observation(self, seen: Seen) -> dict[str, Any]:
            own = seen.entities[0].reshape(task.num_agents, -1)
            state = np.stack([np.roll(own, -i, 0).ravel() for i in range(len(own))]) if name == "mappo" else own.ravel()
            return {"agent_state": own, "global_state": state, "action_mask": seen.legal[0].astype(np.float32)}

    env = {"tasks": [task_id], "collector_env_num": 16, "evaluator_env_num": EPISODES, "n_evaluator_episode": EPISODES}
    policy = baseline_policy(name, task.num_agents, task.num_entities * task.entity_size, task.num_actions)
    main = EasyDict(exp_name="run", env=env | {"stop_value": 1e9}, policy=policy | {"cuda": False})
    create = EasyDict(env={"type": "flat_team"}, env_manager={"type": "base"}, policy={"type": name.removeprefix("ma")})
    curve = recording(InteractionSerialEvaluator, limit)
    (serial_pipeline_onpolicy if name == "mappo" else serial_pipeline)((main, create), seed=seed)
    return curve


def run_lightzero(limit: float, seed: int) -> Curve:
    """Its own config for CartPole-v0, with the environments in this process since there is one core."""
    sys.path.insert(0, str(Path(__file__).parents[1] / ".peers"))  # its `zoo` takes the place of ours
    from lzero.entry import train_muzero
    from lzero.worker import MuZeroEvaluator
    from zoo.classic_control.cartpole.config.cartpole_efficientzero_config import create_config, main_config

    create_config.env_manager.type = "base"
    curve = recording(MuZeroEvaluator, limit)
    train_muzero([main_config, create_config], seed=seed)
    return curve


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    function, arguments = json.loads(sys.argv[1])
    Path("curve.json").write_text(json.dumps(globals()[function](*arguments)))
