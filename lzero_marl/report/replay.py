"""Replays as GIF or MP4, with no display."""

from collections.abc import Sequence
from pathlib import Path

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageOps

from lzero_marl.errors import UserError
from lzero_marl.utils.outputs import output


def check_replay_path(path: Path) -> None:
    if path.suffix.lower() not in (".gif", ".mp4", ".html") or path.is_dir():
        raise UserError(f"A replay must be a .gif, .mp4 or .html file, not {path}.")


def save_replay(path: Path, frames: Sequence[np.ndarray], per_second: int = 4) -> None:
    """Frames of different sizes, from different maps, are fitted to the largest."""
    height, width = (-(-max(frame.shape[axis] for frame in frames) // 2) * 2 for axis in (0, 1))  # H.264 needs even
    images = (ImageOps.pad(Image.fromarray(frame), (width, height), color="white") for frame in frames)
    with output(path) as partial:
        if path.suffix.lower() == ".gif":
            first, *rest = (image.quantize(64, Image.Quantize.FASTOCTREE) for image in images)
            pace = 1000 // per_second
            first.save(partial, "GIF", save_all=True, append_images=rest, duration=pace, loop=0, optimize=False)
        else:
            writer = imageio_ffmpeg.write_frames(
                str(partial.absolute()),
                (width, height),
                fps=per_second,
                macro_block_size=2,
                output_params=["-f", "mp4"],
            )
            writer.send(None)
            for image in images:
                writer.send(image.tobytes())
            writer.close()
