"""Frames of a grid world, drawn with no display."""

from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE, CAPTION = 360, 28  # pixels
PLAIN, TINTED, LINE, DISC, SQUARE = "#f6f3ea", "#dfeaf1", "#c9c9c9", "#d1495b", "#00798c"
Piece = tuple[int, int, str]  # row, column, label
_font = cache(ImageFont.load_default)


def draw_grid(tinted: np.ndarray, discs: Sequence[Piece], squares: Sequence[Piece], caption: str) -> np.ndarray:
    """Goals as discs and agents as numbered squares, on cells that are `tinted` [rows, columns] or plain."""
    cell = max(SIDE // max(tinted.shape), 12)
    side = max(SIDE, cell * max(tinted.shape))
    image = Image.new("RGB", (side, side + CAPTION), "white")
    pen, font = ImageDraw.Draw(image), _font(cell * 0.45)

    def box(row: int, column: int, margin: float) -> tuple[float, float, float, float]:
        left, top, inset = column * cell, CAPTION + row * cell, margin * cell
        return left + inset, top + inset, left + cell - inset, top + cell - inset

    for row, column in np.ndindex(tinted.shape):
        pen.rectangle(box(row, column, 0), TINTED if tinted[row, column] else PLAIN, LINE)
    for row, column, _ in discs:
        pen.ellipse(box(row, column, 0.1), DISC)
    for row, column, _ in squares:
        pen.rounded_rectangle(box(row, column, 0.16), cell // 7, SQUARE)
    for row, column, label in [*discs, *squares]:
        pen.text(box(row, column, 0.5)[:2], label, "white", font, anchor="mm")
    for number, (row, column, _) in enumerate(squares):
        pen.text(box(row, column, 0.03)[:2], str(number), "black", _font(max(cell // 5, 9)), anchor="lt")
    pen.text((6, CAPTION / 2), caption, "black", _font(16), anchor="lm")
    return np.asarray(image)
