"""The one exception that means "the input is wrong", as opposed to "the code is wrong"."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Bad input. The command line prints the message alone, with no traceback."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    names = sorted(known)
    close = get_close_matches(str(word), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."
