"""A staged run's links to the checkpoints, the curves and the replay of its last stage."""

import filecmp
import os
from pathlib import Path

from lzero_marl.config import STAGES

LINKED = ("ckpt", "curves.png", "replay.gif", "tensorboard")


def remove_copies(folder: Path) -> None:
    """Copying a run can turn its links into files. Those that a stage has too, byte for byte, make way for links."""
    for name in LINKED:
        for path in _entries(folder / name):
            originals = [folder / stage / path.relative_to(folder) for stage in STAGES]
            if not path.is_symlink() and any(_is_copy(path, original) for original in originals):
                path.unlink()


def link_last_stage(folder: Path) -> None:
    """Whatever the user has put in a link's place stays. In a folder of theirs, each of the stage's files is linked."""
    for name in LINKED:
        place = folder / name
        for path in _entries(place):
            if _is_our_link(path, folder):
                path.unlink()
        if _is_real_folder(place) and not any(place.iterdir()):
            place.rmdir()
        target = next((path for stage in reversed(STAGES) if (path := folder / stage / name).exists()), None)
        if target is None:
            continue
        links = {place / file.name: file for file in _entries(target)} if _is_real_folder(place) else {place: target}
        for link, file in links.items():
            if not os.path.lexists(link):
                link.symlink_to(os.path.relpath(file, link.parent))


def _entries(path: Path) -> list[Path]:
    return list(path.iterdir()) if _is_real_folder(path) else [path]


def _is_real_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def _is_copy(path: Path, original: Path) -> bool:
    both_are_files = path.is_file() and original.is_file()
    return both_are_files and original.resolve() != path.resolve() and filecmp.cmp(path, original, shallow=False)


def _is_our_link(path: Path, folder: Path) -> bool:
    ours = [os.path.relpath(folder / stage / path.relative_to(folder), path.parent) for stage in STAGES]
    return path.is_symlink() and os.readlink(path) in ours
