"""What the collector and the evaluator share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from easydict import EasyDict

from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.play.players import Players
from lzero_marl.policy import TeamPolicy
from lzero_marl.tasks.environments import Environments, Purpose


class Worker:
    """Holds `Environments` and a `TeamPolicy`. In DI-engine's pipeline it opens them, from the manager's config."""

    purpose: Purpose

    def __init__(
        self,
        cfg: Mapping[str, Any],
        env: Environments | BaseEnvManager,
        policy: Any,
        tb_logger: Any = None,
        exp_name: str = "",
    ) -> None:
        self._tb_logger = tb_logger
        self.reset(policy, env)

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict()  # the typed config holds the defaults

    def reset_env(self, _env: Any = None) -> None:
        self.reset(None, _env)

    def reset_policy(self, _policy: Any = None) -> None:
        self.reset(_policy, None)

    def reset(self, _policy: Any = None, _env: Any = None) -> None:
        if _policy is not None:
            self._policy: TeamPolicy = _policy.get_attribute("policy")
        if isinstance(_env, BaseEnvManager):
            self._policy.bind_in_pipeline(_env.env_ref.cfg)
            _env = Environments(self._policy.tasks, self.purpose, self._policy.settings.seed)
        if _env is not None:
            self._envs: Environments = _env

    @cached_property
    def _players(self) -> Players:
        return Players(self._policy.settings)

    def close(self) -> None:
        self._envs.close()
