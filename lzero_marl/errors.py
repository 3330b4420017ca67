"""The one exception that means "the input is wrong", as opposed to "the code is wrong"."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral


class UserError(ValueError):
    """Bad input. The command line prints the message alone, with no traceback."""


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    names = sorted(known)
    close = get_close_matches(str(word), names, n=1)
    return f"Did you mean '{close[0]}'?" if close else f"Choose from: {', '.join(names)}."


def require_extra(extra: str, user: str, *modules: str) -> None:
    """Refuses, with the command that installs them, if optional packages are missing. It imports none."""
    for module in modules:
        if find_spec(module) is None:
            raise UserError(f"{user} needs {module}. In the lzero-marl checkout, run: pip install '.[{extra}]'")


def check_format(file: object, version: object, known: Sequence[int]) -> None:
    """Refuses a file's format version unless it is `known`. Only a later one calls for a newer lzero-marl."""
    number = version if isinstance(version, int) and not isinstance(version, bool) else None
    if number not in known:
        is_later = number is not None and number > max(known)
        cause = "Upgrade lzero-marl." if is_later else "No release wrote such a file, so it is damaged or not ours."
        raise UserError(
            f"{file} has format version {version!r:.40}, and this lzero-marl reads {' and '.join(map(str, known))}. "
            + cause
        )


def check_count(name: str, value: object, least: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < least:
        raise UserError(f"{name} must be a whole number of at least {least}, not {value!r}.")
