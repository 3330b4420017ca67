from typing import Any

from numpy import ndarray

WIDEST_LEVEL: int

def root_logits(
    logits: ndarray, mask: ndarray | None, noise: ndarray | None, fraction: float
) -> tuple[ndarray, ndarray]: ...
def run_network(
    network: Any,
    inputs: ndarray,
    present: ndarray,
    table: ndarray | None,
    outputs: dict[str, ndarray],
    gradient: ndarray | None,
    input_gradient: ndarray | None = None,
) -> None: ...
def run_search(
    tree: Any,
    root: Any,
    model: Any,
    options: Any,
    gumbel: ndarray,
    plan: ndarray,
    halving: ndarray,
    explore: ndarray,
    action: ndarray,
    policy: ndarray,
    action_psi: ndarray,
    threads: int,
) -> bool: ...
