"""Actions with several parts. Axes: P parts, W choices in each, A = P * W columns of a mask or a policy.

An action is one integer, whose digits in base W are its parts' choices. An ordinary action is the case of one part.
"""

import numpy as np

NO_ACTION = -1  # before the first step of an episode


def split(actions: np.ndarray, columns: int, parts: int) -> np.ndarray:
    """[...] -> the choices [..., P]."""
    width = columns // parts
    return actions[..., None] // width ** np.arange(parts) % width


def join(choices: np.ndarray, columns: int) -> np.ndarray:
    """[..., P] -> [...]."""
    parts = choices.shape[-1]
    return choices @ (columns // parts) ** np.arange(parts)


def marks(actions: np.ndarray, columns: int, parts: int) -> np.ndarray:
    """[...] -> [..., A] float32, with a 1 at each part's choice."""
    return choice_marks(split(actions, columns, parts), columns)


def choice_marks(choices: np.ndarray, columns: int) -> np.ndarray:
    """[..., P] -> [..., A]."""
    chosen = choices[..., None] == np.arange(columns // choices.shape[-1])
    return chosen.reshape(*choices.shape[:-1], columns).astype(np.float32)


def best_choices(scores: np.ndarray, parts: int) -> np.ndarray:
    """[..., A] -> [..., P], the highest score in each part."""
    return scores.reshape(*scores.shape[:-1], parts, -1).argmax(-1)


def random_actions(legal: np.ndarray, rng: np.random.Generator, parts: int = 1) -> np.ndarray:
    return join(best_choices(np.where(legal, rng.random(legal.shape), -1), parts), legal.shape[-1])


def all_legal(actions: np.ndarray, legal: np.ndarray, parts: int) -> bool:
    return bool((marks(actions, legal.shape[-1], parts) <= legal).all())
