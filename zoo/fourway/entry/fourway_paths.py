"""Draws where each member of a population goes: python zoo/fourway/entry/fourway_paths.py RUN FILE.png"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from lzero_marl import Agent, runs
from lzero_marl.utils.outputs import output
from zoo.fourway.envs.task import GOALS, SIDE, START, FourWay


def path_of(run: str) -> np.ndarray:
    """[steps + 1, (row, column)]."""
    agent, world = Agent.load(run), FourWay()
    agent.reset(seed=0)
    places, done = [world.reset(0)], False
    while not done:
        step = world.step(np.array(agent.act(places[-1])))
        places.append(step.observations)
        done = step.terminated or step.truncated
    return np.concatenate(places)


def draw_paths(run: Path, out: Path) -> None:
    config = runs.saved_config(run)
    size = config.population.size if config else 1
    figure = Figure(figsize=(5.6, 4.4), layout="constrained")
    axes = figure.subplots()
    for number in range(size):
        rows, columns = path_of(f"{run}@member{number}" if size > 1 else str(run)).T
        apart = 0.6 * (number - (size - 1) / 2) / size  # so that a shared path shows every member
        axes.plot(columns + apart, rows + apart, label=f"member {number}")
    for (row, column), worth in GOALS.items():
        axes.annotate(f"{worth:g}", (column, row), ha="center", va="center", bbox={"boxstyle": "circle", "fc": "wheat"})
    axes.plot(START[1], START[0], "ks", label="start")
    axes.set(xlim=(-1, SIDE), ylim=(SIDE, -1), aspect="equal", xticks=[], yticks=[], title="Where each member goes")
    figure.legend(loc="outside right upper", fontsize=8)
    with output(out) as partial:
        figure.savefig(partial, format=out.suffix[1:] or "png", dpi=80)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    draw_paths(**vars(parser.parse_args()))
