"""Frames of a foraging field. lbforaging's own renderer needs a display."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SIDE, CAPTION = 360, 28  # pixels
WEST, EAST, LINE, FOOD, PLAYER = "#f6f3ea", "#e9f0f4", "#c9c9c9", "#d1495b", "#00798c"


def draw_field(field: np.ndarray, players: Sequence[tuple[int, int, int]], caption: str) -> np.ndarray:
    """Food as discs and players as squares, each with its level. The two halves of the map differ in tint."""
    rows, columns = field.shape
    cell = max(SIDE // max(rows, columns), 12)
    side = max(SIDE, cell * max(rows, columns))
    image = Image.new("RGB", (side, side + CAPTION), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(cell * 0.45)

    def box(row: int, column: int, margin: float) -> tuple[float, float, float, float]:
        left, top, inset = column * cell, CAPTION + row * cell, margin * cell
        return left + inset, top + inset, left + cell - inset, top + cell - inset

    def label(row: int, column: int, level: int) -> None:
        pen.text(box(row, column, 0.5)[:2], str(level), "white", font, anchor="mm")

    for row, column in np.ndindex(rows, columns):
        pen.rectangle(box(row, column, 0), WEST if 2 * column < columns else EAST, LINE)
        if field[row, column]:
            pen.ellipse(box(row, column, 0.14), FOOD)
            label(row, column, field[row, column])
    for row, column, level in players:
        pen.rounded_rectangle(box(row, column, 0.14), cell // 7, PLAYER)
        label(row, column, level)
    pen.text((6, CAPTION / 2), caption, "black", ImageFont.load_default(16), anchor="lm")
    return np.asarray(image)
