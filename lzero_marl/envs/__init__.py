"""Tasks as a DI-engine environment. Importing this registers it."""

from lzero_marl.envs.team import TeamEnv, running, step_all

__all__ = ["TeamEnv", "running", "step_all"]
