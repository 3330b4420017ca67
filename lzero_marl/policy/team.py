"""One DI-engine policy, registered under each algorithm's name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, get_args

import numpy as np
import torch
from easydict import EasyDict

from lzero_marl.actions import random_actions
from lzero_marl.buffer import Batch, Segment
from lzero_marl.checkpoint import FORMAT_VERSION, device_for, plain
from lzero_marl.config import Config, PolicyConfig, PolicyType, parse
from lzero_marl.ding_config import from_ding
from lzero_marl.errors import UserError
from lzero_marl.experience import played_segment
from lzero_marl.fitting import check_same_inputs, observe_teams, spec_for
from lzero_marl.model import Actor, Backbone, actor_for, model_for
from lzero_marl.policy.loss import PLANNING
from lzero_marl.policy.qlearning import Q_LEARNING
from lzero_marl.policy.updater import LOGGED, Updater
from lzero_marl.runtime import POLICY_REGISTRY, CommandModePolicy
from lzero_marl.seeds import stream
from lzero_marl.targets import decayed
from lzero_marl.tasks import find_task

Observations = Mapping[int, Mapping[str, Any]]  # by environment
Watch = Callable[[Any, np.ndarray, np.ndarray], None]  # shown a search, its masks and the first team's memories


def act(
    planner: Actor,
    data: Observations,
    z: np.ndarray,
    w: np.ndarray,
    rng: np.random.Generator,
    *,
    epsilon: np.ndarray | float = 0.0,
    evaluating: bool = False,
    watch: Watch | None = None,
) -> dict[int, dict[str, np.ndarray]]:
    """Each environment's `action` [N] and `policy` [N, A], from one search. z, w and epsilon are per environment."""
    teams = [(find_task(obs["task"]), obs["agent_state"]) for obs in data.values()]
    seen, sizes = observe_teams(teams), [task.num_agents for task, _ in teams]
    result = planner.plan(seen, z.repeat(sizes, 0), w.repeat(sizes, 0), rng, evaluating, sizes)
    if watch is not None:
        watch(result, seen.legal, teams[0][1])
    actions = result.action
    if np.any(epsilon):
        explores = rng.random(len(actions)) < np.broadcast_to(epsilon, len(sizes)).repeat(sizes)
        actions = np.where(explores, random_actions(seen.legal, rng, teams[0][0].action_parts), actions)
    output, start = {}, 0
    for env_id, (task, _) in zip(data, teams, strict=True):
        team = slice(start, start := start + task.num_agents)
        output[env_id] = {"action": actions[team], "policy": result.policy[team, : task.num_actions]}
    return output


class TeamPolicy(CommandModePolicy):
    """MuZero for a team. Unlike the single-agent algorithm, every agent is a root of its own, with shared weights,
    and learns the team's reward; what teammates do is part of the learned dynamics.

    `sf_` names predict a vector of reward features in place of the reward. `efficientzero` names add the value
    prefix, the consistency loss and the off-policy correction, and `sampled` searches a drawn subset of the actions.
    `ma_q`, `sf_q` and `ma_bc` are model-free baselines on the same encoder.
    """

    def __init__(self, cfg: EasyDict, model: Backbone | None = None, enable_field: Sequence[str] | None = None) -> None:
        # DI-engine shows a policy only `cfg.policy`, and the model depends on the tasks: `bind` finishes the job.
        if model is not None and not isinstance(model, Backbone):
            raise UserError(f"model must be a lzero_marl.model.TeamModel, not {type(model).__name__}.")
        self._cfg, self._model = cfg, model
        self._on_policy, self._priority, self._policy = False, True, self
        self._seed = torch.initial_seed() % 2**32  # as DI-engine's pipelines have just set it
        self._bound = False

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(on_policy=False)  # the typed config holds the defaults

    def bind(self, source: Config | Mapping[str, Any]) -> None:
        """Builds the model, given the whole config or its `env` part. Only the first call counts."""
        if self._bound:
            return
        if not isinstance(source, Config):
            source = parse(from_ding({"env": source, "policy": self._cfg, "seed": self._seed}))
        self.settings, self.spec = source, spec_for(source, self._model.spec if self._model else None)
        policy = source.policy
        if self._model is None:
            with torch.random.fork_rng(devices=[]):
                torch.manual_seed(source.seed)
                self._model = model_for(self.spec, policy)
        else:
            check_same_inputs(self._model.spec, self.spec, "The given model")
            self.spec = self._model.spec
        self._model.to(device_for(policy))
        self._device = str(self._model.device)
        self._planner = actor_for(self._model, policy, source.run.threads)
        self.updater = Updater(self._model, source)
        self.rng, self._planned_at, self._bound = stream("acting", source.seed), -1, True

    @property
    def planner(self) -> Actor:
        """The planner, with the latest weights."""
        if self._planned_at != self.updater.iteration:
            self._planner.refresh()
            self._planned_at = self.updater.iteration
        return self._planner

    def __repr__(self) -> str:
        return f"{self._cfg.type}\n{self._model}"

    def _get_batch_size(self) -> int:
        return self.settings.policy.learn.batch_size

    def _forward_learn(self, data: Batch) -> dict[str, Any]:
        return self.updater.update(data)

    def _monitor_vars_learn(self) -> list[str]:
        """DI-engine's pipeline asks before the policy is bound."""
        objective = PLANNING if PolicyConfig(self._cfg.type.removesuffix("_command")).plans else Q_LEARNING
        return [*(self.updater.objective if self._bound else objective).parts, *LOGGED]

    def _state_dict_learn(self) -> dict[str, Any]:
        spec = self.spec
        if self.settings.stage == "pretrain":
            learned = [[*w, 0.0] for w in self._planner.model.features.w.tolist()]
            spec = replace(spec, task_vectors=learned, task_weights=dict(zip(spec.task_weights, learned, strict=True)))
        state = {
            "format_version": FORMAT_VERSION,
            "config": asdict(self.settings),
            "spec": asdict(spec),
            "model": self._planner.model.state_dict(),
            "learner": self.updater.state_dict(),
            "acting_rng": self.rng.bit_generator.state,
        }
        return plain(state)

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        self._planner.model.load_state_dict(state_dict["model"])
        self.updater.load_state_dict(state_dict["learner"])
        self.rng.bit_generator.state, self._planned_at = state_dict["acting_rng"], -1

    _state_dict_collect = _state_dict_eval = _state_dict_learn
    _load_state_dict_collect = _load_state_dict_eval = _load_state_dict_learn

    def _get_setting_collect(self, command_info: dict[str, Any]) -> dict[str, Any]:
        collect = self.settings.policy.collect
        step, length = command_info["envstep"], collect.epsilon_decay_steps
        return {"eps": decayed("linear", collect.epsilon_start, collect.epsilon_end, step, length)}

    def _forward_collect(self, data: Observations, *, z: np.ndarray, eps: np.ndarray | float) -> dict[int, Any]:
        return act(self.planner, data, z, z, self.rng, epsilon=eps)

    def _forward_eval(
        self, data: Observations, *, z: np.ndarray, w: np.ndarray, rng: np.random.Generator
    ) -> dict[int, Any]:
        return act(self.planner, data, z, w, rng, evaluating=True)

    def _process_transition(self, obs: Mapping[str, Any], policy_output: Mapping[str, Any], timestep: Any) -> dict:
        ending = {name: timestep.info[name] for name in ("phi", "own_phi", "terminated") if name in timestep.info}
        return {"obs": obs, "next_obs": timestep.obs, **policy_output, **ending}

    def _get_train_sample(self, transitions: list[dict[str, Any]], *, z: np.ndarray) -> list[Segment]:
        return [played_segment(self._planner.model, self.settings, transitions, z, self.updater.iteration)]

    def _nothing(self, *_: Any) -> dict[str, Any]:
        return {}

    _init_learn = _init_collect = _init_eval = _init_command = _get_setting_learn = _get_setting_eval = _nothing


for _name in get_args(PolicyType):
    POLICY_REGISTRY.register(_name, TeamPolicy)
    POLICY_REGISTRY.register(f"{_name}_command", TeamPolicy)
