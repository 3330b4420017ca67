"""One DI-engine policy, registered under each stock algorithm's name: a shell around the learner and the actor."""

import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, get_args

import numpy as np
import torch
from easydict import EasyDict

from lzero_marl.agent.acting import AnyPlanner
from lzero_marl.agent.actor import Actor
from lzero_marl.buffer import Batch
from lzero_marl.config import Config, PolicyConfig, PolicyType
from lzero_marl.config.derived import following
from lzero_marl.config.ding import to_ding
from lzero_marl.config.ding_settings import from_ding
from lzero_marl.config.parsing import parse
from lzero_marl.envs.runtime import POLICY_REGISTRY, CommandModePolicy, compile_config, pipeline_budget
from lzero_marl.errors import UserError
from lzero_marl.learner.algorithm import algorithm_for
from lzero_marl.learner.regimes import regime_for
from lzero_marl.learner.update import LOGGED, Learner
from lzero_marl.migrations import FORMAT_VERSION
from lzero_marl.model import Backbone, checkpoint
from lzero_marl.model.checkpoint import device_for, new_model, plain
from lzero_marl.tasks import Spec, TaskSet
from lzero_marl.tasks.deriving import derived
from lzero_marl.tasks.fitting import check_same_inputs
from lzero_marl.utils import user_code
from lzero_marl.utils.seeds import stream

REPLAY_EXTRAS = ("length", "agents", "sampler")  # what `describe_replay` adds to the buffer's config


def compiled(config: Config) -> EasyDict:
    main, create = to_ding(config)
    return compile_config(main, seed=config.seed, auto=True, create_cfg=create, save_cfg=False)


class TeamPolicy(CommandModePolicy):
    """MuZero for a team. Unlike the single-agent algorithm, every agent is a root of its own, with shared weights,
    and learns the team's reward; what teammates do is part of the learned dynamics.

    `sf_` names predict a vector of reward features in place of the reward. `efficientzero` names add the value
    prefix, the consistency loss and the off-policy correction, and `sampled` searches a drawn subset of the actions.
    `ma_q`, `sf_q`, `ma_bc` and `ma_ppo` are model-free baselines on the same encoder.
    """

    def __init__(self, cfg: EasyDict, model: Backbone | None = None, enable_field: Sequence[str] | None = None) -> None:
        # DI-engine shows a policy only `cfg.policy`, and the model depends on the tasks: `bind` finishes the job.
        if model is not None and not isinstance(model, Backbone):
            raise UserError(f"model must be a lzero_marl.extend.TeamModel, not {type(model).__name__}.")
        self._cfg, self._model = cfg, model
        self._on_policy, self._priority, self._policy = False, True, self
        self._seed = torch.initial_seed() % 2**32  # as DI-engine's pipelines have just set it
        self._bound = False
        self._actors: dict[str, Actor] = {}  # by task, for DI-engine's own evaluator
        self._steps: Callable[[], int] = lambda: 0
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

    def bind_in_pipeline(self, env: Mapping[str, Any]) -> None:
        """The same, from the `env` part of the config, unless `train` has done it."""
        if not self._bound:
            config = self._pipeline_config(env)
            config = derived(config, tasks := TaskSet(config.env))
            self.bind(config, tasks.under(config.env))
            self.describe_replay(self._cfg.other.replay_buffer)  # the pipeline builds the buffer next, from this
            if self._needs or self.settings.policy.model.encoder:
                print(f"Search: {self._planner.describe()}.", file=sys.stderr)

    def describe_replay(self, cfg: EasyDict) -> None:
        """Completes the buffer's config. Its capacity counts agents' steps, and the tasks get equal shares of steps."""
        sizes = [task.num_agents for task in self.tasks.trained]
        cfg.update(asdict(self.settings.policy.other.replay_buffer))  # with what was derived
        cfg.length, cfg.agents = max(int(cfg.capacity / fmean(sizes)), 2), max(sizes)
        cfg.sampler = self.regime.algorithm.sampler_for(self.settings.policy)

    def count_steps(self, steps: Callable[[], int]) -> None:
        """Where the schedules read the run's team steps."""
        self._steps = steps

    def _pipeline_config(self, env: Mapping[str, Any]) -> Config:
        env = {name: value for name, value in env.items() if name not in ("task_set", "played")}
        values = from_ding({"env": env, "policy": self._cfg, "seed": self._seed}, in_pipeline=True)
        for name in REPLAY_EXTRAS:
            values["policy"]["other"]["replay_buffer"].pop(name, None)
        return parse(user_code.admitted(values | pipeline_budget()))

    def _adopt(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A checkpoint as today's. If its model reads rows in a way of its own, the one here is built again."""
        saved = checkpoint.from_state(Path("the checkpoint"), state, self.settings)
        if (spec := self.regime.spec(self.tasks, saved.spec)).reading != self.spec.reading:
            self._model = None
            self._build(spec)
        return saved.state

    def _build(self, spec: Spec) -> None:
        config, algorithm = self.settings, self.regime.algorithm
        model = self._model or new_model(algorithm.model, spec, config.policy, config.seed)
        self._model, self.spec = model.to(device_for(config.policy)), model.spec
        self._device, self._needs = str(model.device), algorithm.needs(model, config.policy)
        self.learner = Learner(model, self.regime)
        self.learner.budget.steps = lambda: self._steps()
        self._planner = algorithm.planner_for(model, config.policy, config.run.threads)
        self.rng, self._planned_at, self._bound = stream("acting", config.seed), -1, True

    @property
    def planner(self) -> AnyPlanner:
        """The planner, with the latest weights."""
        if self._planned_at != self.learner.iteration:
            self._planner.refresh()
            self._planned_at = self.learner.iteration
        return self._planner

    def __repr__(self) -> str:
        return f"{self._cfg.type}\n{self._model}"

    def _get_batch_size(self) -> int:
        return self.settings.policy.learn.batch_teams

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
            "format_version": FORMAT_VERSION,
            "config": asdict(self.settings),
            "spec": asdict(self.regime.saved_spec(model)),
            "model": model.state_dict(),
            "algorithm": self.regime.algorithm.name,
            "needs": self._needs,
            "learner": self.learner.state_dict(),
            "acting_rng": self.rng.bit_generator.state,
        }
        return plain(state)

    def _load_state_dict_learn(self, state_dict: dict[str, Any]) -> None:
        state_dict = self._adopt(state_dict)
        self.learner.model.load_state_dict(state_dict["model"])
        self.learner.load_state_dict(state_dict["learner"])
        self.rng.bit_generator.state, self._planned_at = state_dict["acting_rng"], -1

    def _load_state_dict_eval(self, state_dict: dict[str, Any]) -> None:
        """`ding.entry.eval` shows the policy no environment, so the checkpoint says what the model takes in."""
        if self._bound:
            weights = self._adopt(state_dict)["model"]
            self.learner.model.load_state_dict(weights)
        else:
            saved = checkpoint.from_state(Path("the checkpoint"), state_dict)
            config = self._pipeline_config(user_code.recalled(None, asdict(saved.config))["env"])
            self.settings = following(config, saved.config)
            self.tasks, self.regime = TaskSet(self.settings.env), regime_for(self.settings)
            if "planner" in saved.needs and not self.settings.policy.algorithm:
                raise saved.refusal()
            given = self._model
            make = self.regime.algorithm.model if given is None else lambda *_: given
            self._model = saved.model(make, self.settings.policy)
            self._build(saved.spec)
        self._planned_at = -1
        self._actors.clear()

    _state_dict_collect = _state_dict_eval = _state_dict_learn
    _load_state_dict_collect = _load_state_dict_learn

    def _get_setting_collect(self, command_info: dict[str, Any]) -> dict[str, Any]:
        budget = self.learner.budget
        lesson = {"lesson": budget.lesson(self.learner.iteration)} if self.settings.teacher else {}
        return {"eps": budget.epsilon(self.learner.iteration)} | lesson

    def _forward_eval(self, data: Mapping[int, Mapping[str, Any]]) -> dict[int, Any]:
        """For DI-engine's own evaluator, which has an observation of `TeamEnv` for each environment."""
        if not data:
            raise UserError("DI-engine's own evaluator needs env.manager.auto_reset=True.")
        planner, outputs = self.planner, dict[int, Any]()
        for name in dict.fromkeys(obs["task"] for obs in data.values()):
            if name not in self._actors:
                self._actors[name] = Actor(planner, self.tasks[name])
            own = {env: np.asarray(obs["agent_state"]) for env, obs in data.items() if obs["task"] == name}
            seen = self.tasks[name].look(np.array(list(own.values())))
            actions = self._actors[name].act(np.array(list(own)), seen, self.rng).columns.actions
            outputs |= {env: {"action": action} for env, action in zip(own, actions, strict=True)}
        return outputs

    def _reset_eval(self, data_id: Sequence[int] | None = None) -> None:
        for actor in self._actors.values():
            actor.reset(slice(None) if data_id is None else np.array(data_id))

    def _nothing(self, *_: Any) -> dict[str, Any]:
        return {}

    _init_learn = _init_collect = _init_eval = _init_command = _get_setting_learn = _get_setting_eval = _nothing
    _forward_collect = _process_transition = _get_train_sample = _nothing  # our collector calls the actor itself


for _name in get_args(PolicyType):
    POLICY_REGISTRY.register(_name, TeamPolicy)
    POLICY_REGISTRY.register(f"{_name}_command", TeamPolicy)
