"""The raw scores in results/, from which docs/results_page.py builds the results."""

import json
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parents[1] / "results"


def keep(file: str | Path, name: str, row: dict[str, Any]) -> None:
    """Prints a row, and puts it in place of the file's row of that name. Each has a line, and numbers five digits."""
    path = (RESULTS / file).with_suffix(".json")
    rows = json.loads(path.read_text()) if path.exists() else {}
    rows[name] = json.loads(json.dumps(row), parse_float=lambda text: float(f"{float(text):.5g}"))
    print(name, {key: value for key, value in rows[name].items() if key not in ("curve", "covariance")}, flush=True)
    lines = (f"{json.dumps(key)}: {json.dumps(rows[key])}" for key in sorted(rows))
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
