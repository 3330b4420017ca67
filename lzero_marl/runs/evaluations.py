"""The folder that `eval --out` writes: a run folder with a config and scores, and no checkpoint."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lzero_marl.config import Config
from lzero_marl.config.files import read_yaml
from lzero_marl.errors import UserError
from lzero_marl.runs.folders import locked, write_config
from lzero_marl.runs.identities import forget_digests
from lzero_marl.runs.metrics import write_metrics
from lzero_marl.runs.scores import FILE, Scores, read_scores, write_scores


@contextmanager
def evaluation_folder(folder: Path | None, player: str, seed: int) -> Iterator[None]:
    """Holds it. It must be new, or have only an earlier evaluation of the same player and seed."""
    if folder is None:
        yield
        return
    if folder.exists() and (not folder.is_dir() or any(not file.name.startswith(".") for file in folder.iterdir())):
        earlier = read_scores(folder) if (folder / FILE).is_file() and (folder / "config.yaml").is_file() else None
        if not earlier or not earlier.player:
            raise UserError(f"{folder} holds a run or other files. Choose another --out.")
        if (earlier.player, theirs := read_yaml(folder / "config.yaml").get("seed")) != (player, seed):
            raise UserError(
                f"{folder} holds the scores of {earlier.player} with the seed {theirs}. Choose another --out."
            )
    with locked(folder):
        yield


def write_evaluation(folder: Path, config: Config, scores: Scores) -> None:
    forget_digests(folder)
    write_config(folder, replace(config, stages=[], run=replace(config.run, method="")))
    when = {"kind": "eval", "env_step": 0, "train_iter": 0, "seconds": 0.0}
    rows = [when | {"task": task} | own.means | {"episodes": len(own.returns)} for task, own in scores.tasks.items()]
    write_metrics(folder / "metrics.jsonl", rows)
    write_scores(folder, scores)
