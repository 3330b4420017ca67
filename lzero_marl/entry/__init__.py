"""Training and evaluation. Each checks its input before the slow imports, so that a mistake is reported at once."""

from lzero_marl.entry.evaluation import eval_policy
from lzero_marl.entry.training import train

__all__ = ["eval_policy", "train"]
