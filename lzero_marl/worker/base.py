"""What the collector and the evaluator share."""

from collections.abc import Mapping
from typing import Any

from easydict import EasyDict

from lzero_marl.envs.managers import running
from lzero_marl.envs.runtime import BaseEnvManager
from lzero_marl.policy import TeamPolicy


class Worker:
    """Holds an env manager and one mode of a `TeamPolicy`, and tells the policy what the tasks are."""

    def __init__(
        self, cfg: Mapping[str, Any], env: BaseEnvManager, policy: Any, tb_logger: Any = None, exp_name: str = ""
    ) -> None:
        self._tb_logger = tb_logger
        self.reset(policy, env)

    @classmethod
    def default_config(cls) -> EasyDict:
        return EasyDict()  # the typed config holds the defaults

    def reset_env(self, _env: BaseEnvManager | None = None) -> None:
        self.reset(None, _env)

    def reset_policy(self, _policy: Any = None) -> None:
        self.reset(_policy, None)

    def reset(self, _policy: Any = None, _env: BaseEnvManager | None = None) -> None:
        if _env is not None:
            self._env = _env
        if _policy is not None:
            self._mode = _policy
        self._policy: TeamPolicy = self._mode.get_attribute("policy")
        self._policy.bind_in_pipeline(self._env.env_ref.cfg, self._env.env_ref.tasks)
        running(self._env)

    def close(self) -> None:
        self._env.close()
