"""What the warehouse configs have in common."""

from typing import Any

SHARED: dict[str, Any] = {"max_env_step": 200_000, "env.tasks": ["rware-tiny-2ag-v2"]}
