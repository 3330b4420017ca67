"""Tasks as a DI-engine environment, and its managers. Importing this registers it."""

from lzero_marl.envs.team import TeamEnv

__all__ = ["TeamEnv"]
