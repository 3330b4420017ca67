"""The DI-engine policies. Importing this registers them."""

from lzero_marl.policy.team import TeamPolicy, compiled

__all__ = ["TeamPolicy", "compiled"]
