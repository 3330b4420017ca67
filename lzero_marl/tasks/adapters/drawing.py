"""A frame of another library's environment, with no display."""

import sys
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from lzero_marl.tasks.adapters.games import Game

FRAME_SIDE, CELL = 400, 32  # pixels


def frame_of(game: Game) -> np.ndarray | None:
    """None if it cannot be drawn."""
    inner = getattr(game.env, "unwrapped", game.env)
    if _kind(inner) == "rware.Warehouse":
        return _small(_warehouse(inner))
    is_asked = getattr(game.env, "render_mode", None) == "rgb_array"
    return _small(game.env.render() if is_asked else _unasked(game.name, inner))


def frame_of_jaxmarl(env: Any, state: Any) -> np.ndarray | None:
    return _small(_kitchen(env, state)) if _kind(env) == "jaxmarl.Overcooked" else None


def _kind(env: Any) -> str:
    return f"{type(env).__module__.partition('.')[0]}.{type(env).__name__}"


def _small(frame: Any) -> np.ndarray | None:
    if frame is None:
        return None
    image = Image.fromarray(np.asarray(frame, np.uint8)).convert("RGB")
    image.thumbnail((FRAME_SIDE, FRAME_SIDE))
    return np.asarray(image)


def _unasked(name: str, env: Any) -> Any:
    """It was made with no `render_mode`. That is put back, since observations may depend on it."""
    modes = (getattr(env, "metadata", None) or {}).get("render_modes", ())
    if "rgb_array" not in modes or getattr(env, "render_mode", "") is not None:
        return None
    env.render_mode = "rgb_array"
    try:
        return env.render()
    except Exception as error:  # a finished run must not fail over a replay that nobody asked for
        print(f"{name} cannot be drawn: {type(error).__name__}: {error}", file=sys.stderr)
        return None
    finally:
        env.render_mode = None


def _warehouse(env: Any) -> Image.Image:
    """RWARE's own pictures need a display. Requested shelves are green, and a robot that carries one is red."""
    rows, columns = env.grid_size
    image = Image.new("RGB", (columns * CELL, rows * CELL), "white")
    draw = ImageDraw.Draw(image)

    def cell(x: int, y: int, margin: int) -> list[int]:
        return [x * CELL + margin, y * CELL + margin, (x + 1) * CELL - margin, (y + 1) * CELL - margin]

    for x, y in env.goals:
        draw.rectangle(cell(x, y, 0), "dimgray")
    for shelf in env.shelfs:
        draw.rectangle(cell(shelf.x, shelf.y, 2), "seagreen" if shelf in env.request_queue else "lightsteelblue")
    for robot in env.agents:
        ahead = {"RIGHT": 0, "DOWN": 90, "LEFT": 180, "UP": 270}[robot.dir.name]
        colour = "crimson" if robot.carrying_shelf else "darkorange"
        draw.pieslice(cell(robot.x, robot.y, 5), ahead + 30, ahead - 30, colour, "black")
    return image


def _kitchen(env: Any, state: Any) -> np.ndarray:
    """JaxMARL's tiles, without its window."""
    from jaxmarl.viz.overcooked_visualizer import OvercookedVisualizer

    padding = env.agent_view_size - 2
    grid = state.maze_map[padding:-padding, padding:-padding]
    return OvercookedVisualizer._render_grid(grid, CELL, agent_dir_idx=state.agent_dir_idx, agent_inv=state.agent_inv)
