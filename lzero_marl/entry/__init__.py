"""What the commands do. Each checks its input before the slow imports, so that a mistake is reported at once."""

from lzero_marl.data.reading import data_info
from lzero_marl.entry.adapting import adapt
from lzero_marl.entry.checking import check
from lzero_marl.entry.collecting import collect
from lzero_marl.entry.diagnosing import diagnose
from lzero_marl.entry.evaluation import eval_policy
from lzero_marl.entry.reporting import report
from lzero_marl.entry.sweeps.sweeping import sweep
from lzero_marl.entry.training import train

__all__ = ["adapt", "check", "collect", "data_info", "diagnose", "eval_policy", "report", "sweep", "train"]
