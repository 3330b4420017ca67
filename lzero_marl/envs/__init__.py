"""Tasks as a DI-engine environment. Importing this registers it."""

from lzero_marl.envs.team import TeamEnv

__all__ = ["TeamEnv"]
