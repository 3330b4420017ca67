"""The model-free baselines. They take the planner's defaults, and differ only in these."""

from typing import Any

QMIX: dict[str, Any] = {
    "policy.type": "ma_q",
    "policy.q.mixer": "qmix",
    "policy.q.temperature": 0.01,
    "policy.search.temperature": 2.0,
    "policy.learn.batch_teams": 48,
}
INDEPENDENT_Q: dict[str, Any] = QMIX | {"policy.q.mixer": "none"}
