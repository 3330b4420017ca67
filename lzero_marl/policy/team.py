"""One DI-engine policy, registered under each released algorithm's name: a shell around the learner and the actor."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from easydict import EasyDict

from lzero_marl.agent.acting import Actor, act
from lzero_marl.agent.context import Perception
from lzero_marl.agent.exploring import Explore
from lzero_marl.agent.task_vectors import choose_task_vector
from lzero_marl.buffer import Batch, Segment
from lzero_marl.config import Config, PolicyConfig, PolicyType, released
from lzero_marl.config.ding_settings import from_ding
from lzero_marl.config.parsing import parse, with_units
from lzero_marl.envs.runtime import POLICY_REGISTRY, CommandModePolicy
from lzero_marl.errors import UserError
from lzero_marl.learner.algorithm import algorithm_for
from lzero_marl.learner.experience import played_segment
from lzero_marl.learner.regimes import regime_for
from lzero_marl.learner.update import LOGGED, Learner
from lzero_marl.model import Backbone, checkpoint
from lzero_marl.model.checkpoint import device_for, new_model, plain
from lzero_marl.tasks import Spec, Task, TaskSet
from lzero_marl.tasks.adapters.task import OwnTask
from lzero_marl.tasks.fitting import check_same_inputs, reward_weights
from lzero_marl.utils import user_code
from lzero_marl.utils.actions import random_actions
from lzero_marl.utils.seeds import stream

Observations = Mapping[int, Mapping[str, Any]]  # by environment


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
            raise UserError(f"model must be a lzero_marl.extend.TeamModel, not {type(model).__name__}.")
        self._cfg, self._model = cfg, model
        self._on_policy, self._priority, self._policy = False, True, self
        self._seed = torch.initial_seed() % 2**32  # as DI-engine's pipelines have just set it
        self._bound = False
        self._vectors: dict[str, tuple[np.ndarray, np.ndarray]] = {}  # z and w by task, for DI-engine's evaluator
        self.collecting, self._evaluating = Perception(), Perception()
        self.leads = True  # in a population, whether it is the best member

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict(on_policy=False)  # the typed config holds the defaults

    def bind(self, config: Config, tasks: TaskSet) -> None:
        """Builds the model, or takes the one that was given."""
        self.settings, self.tasks, self.regime = config, tasks, regime_for(config)
        spec = self.regime.spec(tasks, self._model.spec if self._model else None)
        if self._model is not None:
            check_same_inputs(self._model.spec, spec, "The given model")
        self._build(spec)

    def bind_in_pipeline(self, env: Mapping[str, Any], tasks: TaskSet) -> None:
        """The same, from the `env` part of the config, unless `train` has done it."""
        if not self._bound:
            self.bind(self._with_units(self._pipeline_config(env), tasks), tasks)
            # The pipeline builds the buffer next, from this part of the config.
            self._cfg.other.replay_buffer.sampler = self.regime.algorithm.sampler_for(self.settings.policy)
            if self._needs or self.settings.policy.model.encoder:
                print(f"Search: {self._planner.describe()}.", file=sys.stderr)

    def _with_units(self, config: Config, tasks: TaskSet) -> Config:
        """`env.standardise` as the given model has it. The user's own environments were opened without it."""
        if config.env.standardise is None and any(isinstance(task, OwnTask) for task in tasks.trained):
            return replace(config, env=replace(config.env, standardise=False))
        if config.env.standardise is None and self._model is not None:
            return replace(config, env=replace(config.env, standardise=self._model.spec.standardised))
        return with_units(config)

    def _keep_settings_of(self, state: Mapping[str, Any]) -> None:
        """DI-engine's pipeline loads a checkpoint into a bound policy. One of format 1 keeps its settings."""
        saved = checkpoint.from_state(Path("the checkpoint"), state).config
        if released.is_format_1(saved) and not released.is_format_1(self.settings):
            asked = replace(self.settings, env=replace(self.settings.env, standardise=None))
            self._model = None
            self.bind(released.as_started(asked, saved), self.tasks)

    def _pipeline_config(self, env: Mapping[str, Any]) -> Config:
        env = {name: value for name, value in env.items() if name not in ("task_set", "first_task")}
        values = from_ding({"env": env, "policy": self._cfg, "seed": self._seed}, in_pipeline=True)
        values["policy"]["other"]["replay_buffer"].pop("sampler", None)
        return parse(user_code.admitted(values))

    def _build(self, spec: Spec) -> None:
        config, algorithm = self.settings, self.regime.algorithm
        model = self._model or new_model(algorithm.model, spec, config.policy, config.seed)
        self._model, self.spec = model.to(device_for(config.policy)), model.spec
        self._device, self._needs = str(model.device), algorithm.needs(model, config.policy)
        self.learner = Learner(model, self.regime)
        self._planner = algorithm.actor(model, config.policy, config.run.threads)
        self.rng, self._planned_at, self._bound = stream("acting", config.seed), -1, True

    @property
    def planner(self) -> Actor:
        """The planner, with the latest weights."""
        if self._planned_at != self.learner.iteration:
            self._planner.refresh()
            self._planned_at = self.learner.iteration
        return self._planner

    def __repr__(self) -> str:
        return f"{self._cfg.type}\n{self._model}"

    def _get_batch_size(self) -> int:
        return self.settings.policy.batch_count

    def _forward_learn(self, data: Batch) -> dict[str, Any]:
        return self.learner.update(data)

    def _monitor_vars_learn(self) -> list[str]:
        """DI-engine's pipeline asks before the policy is bound."""
        if self._bound:
            return self.learner.curves
        given = user_code.admit(self._cfg.get("algorithm"))
        algorithm = algorithm_for(PolicyConfig(self._cfg.type.removesuffix("_command"), given))
        return [*algorithm.objective.curves, *LOGGED]

    def _state_dict_learn(self) -> dict[str, Any]:
        model = self.learner.model
        state = {
            "format_version": released.format_version(self.settings),
            "config": asdict(self.settings),
            "spec": self.regime.saved_spec(model).stored(),
            "model": model.state_dict(),
            "algorithm": self.regime.algorithm.name,
            "needs": self._needs,
            "learner": self.learner.state_dict(),
            "acting_rng": self.rng.bit_generator.state,
        }
        return plain(state)

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        self._keep_settings_of(state_dict)
        self.learner.model.load_state_dict(state_dict["model"])
        self.learner.load_state_dict(state_dict["learner"])
        self.rng.bit_generator.state, self._planned_at = state_dict["acting_rng"], -1

    def _load_state_dict_eval(self, state_dict: dict[str, Any]) -> None:
        """`ding.entry.eval` shows the policy no environment, so the checkpoint says what the model takes in."""
        if self._bound:
            self._keep_settings_of(state_dict)
            self.learner.model.load_state_dict(state_dict["model"])
        else:
            saved = checkpoint.from_state(Path("the checkpoint"), state_dict)
            self.settings = self._pipeline_config(user_code.recalled(None, asdict(saved.config))["env"])
            self.tasks, self.regime = TaskSet(self.settings.env), regime_for(self.settings)
            if "planner" in saved.needs and not self.settings.policy.algorithm:
                raise saved.refusal()
            given = self._model
            make = self.regime.algorithm.model if given is None else lambda *_: given
            self._model = saved.model(make, self.settings.policy)
            self._build(saved.spec)
        self._planned_at = -1
        self._vectors.clear()

    _state_dict_collect = _state_dict_eval = _state_dict_learn
    _load_state_dict_collect = _load_state_dict_learn

    def _get_setting_collect(self, command_info: dict[str, Any]) -> dict[str, Any]:
        collect = self.learner.config.collect
        done = min(command_info["envstep"] / collect.epsilon_decay_steps, 1.0)
        return {"eps": collect.epsilon_start + (collect.epsilon_end - collect.epsilon_start) * done}

    def _forward_collect(
        self, data: Observations, *, z: np.ndarray, eps: np.ndarray | float, explore: Explore = random_actions
    ) -> dict[int, Any]:
        model, tasks = self.planner.model, self._tasks_of(data)
        before = [self.collecting.before(model, *each) for each in data.items()] if model.recurrent_size else []
        seen = self.collecting.see(model, tasks, data)
        decisions = act(self.planner, tasks, seen, z, z, self.rng, epsilon=eps, explore=explore)
        for decision, recalled in zip(decisions, before, strict=False):
            decision["recalled"] = recalled
        return dict(zip(data, decisions, strict=True))

    def _forward_eval(self, data: Observations) -> dict[int, Any]:
        """For DI-engine's own evaluator. Ours plays through `worker.play`."""
        if not data:
            raise UserError("DI-engine's own evaluator needs env.manager.auto_reset=True.")
        tasks = self._tasks_of(data)
        for task in {task for task in tasks if task.name not in self._vectors}:
            w = reward_weights(self.spec, task, None)
            self._vectors[task.name] = choose_task_vector(self.planner, task, w), w
        if any(obs["agent_state"].shape[1] != self.spec.frames for obs in data.values()):
            raise UserError(f"This checkpoint remembers {self.spec.frames} observations. Set env.frames to that.")
        z, w = (np.array(vectors) for vectors in zip(*(self._vectors[task.name] for task in tasks), strict=True))
        seen = self._evaluating.see(self.planner.model, tasks, data)
        return dict(zip(data, act(self.planner, tasks, seen, z, w, self.rng, evaluating=True), strict=True))

    def _tasks_of(self, data: Observations) -> list[Task]:
        return [self.tasks[obs["task"]] for obs in data.values()]

    def _process_transition(self, obs: Mapping[str, Any], policy_output: Mapping[str, Any], timestep: Any) -> dict:
        ending = {name: timestep.info[name] for name in ("phi", "own_phi", "terminated") if name in timestep.info}
        return {"obs": obs, "next_obs": timestep.obs, **policy_output, **ending}

    def _get_train_sample(self, transitions: list[dict[str, Any]], *, z: np.ndarray) -> list[Segment]:
        return [
            played_segment(self.planner.model, self.settings.policy, self.tasks, transitions, z, self.learner.iteration)
        ]

    def _nothing(self, *_: Any) -> dict[str, Any]:
        return {}

    _init_learn = _init_collect = _init_eval = _init_command = _get_setting_learn = _get_setting_eval = _nothing


for _name in get_args(PolicyType):
    POLICY_REGISTRY.register(_name, TeamPolicy)
    POLICY_REGISTRY.register(f"{_name}_command", TeamPolicy)
