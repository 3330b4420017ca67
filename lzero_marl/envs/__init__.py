"""Tasks as a DI-engine environment. Importing this registers it."""

from lzero_marl.envs.team import TeamEnv, running

__all__ = ["TeamEnv", "running"]
