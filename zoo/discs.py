"""Frames of a world of round things, drawn with no display."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from zoo.grid import CAPTION, DISC, LINE, PLAIN, SIDE, SQUARE

OURS, THEIRS = SQUARE, DISC


class Disc(NamedTuple):
    x: float
    y: float
    radius: float
    colour: str
    full: float = 1.0  # the share that is coloured in, as for health
    label: str = ""


def draw_discs(
    view: tuple[float, float, float], discs: Iterable[Disc], caption: str, lines: Iterable[Sequence[float]] = ()
) -> np.ndarray:
    """`view` is the (left, bottom, side) of the square that is shown, and a line is (x, y, x, y)."""
    image = Image.new("RGB", (SIDE, SIDE + CAPTION), PLAIN)
    pen, font, scale = ImageDraw.Draw(image), ImageFont.load_default(10), SIDE / view[2]

    def place(x: float, y: float) -> tuple[float, float]:
        return (x - view[0]) * scale, CAPTION + SIDE - (y - view[1]) * scale

    for line in lines:
        pen.line([place(*line[:2]), place(*line[2:])], LINE, 2)
    for disc in discs:
        (x, y), radius = place(disc.x, disc.y), max(disc.radius * scale, 1)
        box = x - radius, y - radius, x + radius, y + radius
        pen.ellipse(box, disc.colour if disc.full >= 1 else "#bbbbbb")
        if disc.full < 1:
            pen.pieslice(box, -90, 360 * disc.full - 90, disc.colour)
        if disc.label:
            pen.text((x, y), disc.label, "white", font, anchor="mm")
    pen.rectangle((0, 0, SIDE, CAPTION), "white")
    pen.text((6, CAPTION / 2), caption, "black", ImageFont.load_default(16), anchor="lm")
    return np.asarray(image)
