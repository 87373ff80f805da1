"""What pictures and tables share: the optional libraries, the colours, and names as plain text."""

from __future__ import annotations

import html
import importlib
import unicodedata
from typing import Any

INSTALL = 'pip install "pygraphviz>=2" matplotlib'

# Each has a contrast of at least 3:1 against both white and black.
GREY = "#737b86"
BLUE = "#3b82c4"
ORANGE = "#d4761f"
GREEN = "#3a9663"

_LONGEST_NAME = 80


def library(module: str) -> Any:
    """Import a module of the "plot" extra."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This picture needs {module.partition('.')[0]}; run: {INSTALL}"
        ) from error


def legible(name: str, most: int = _LONGEST_NAME) -> str:
    r"""Spell out a name's control characters, and leave out the middle of a long one.

    >>> print(legible("a\tb"), legible("temperature_12", most=9))
    a\tb temp…e_12
    """
    if len(name) > most:
        name = f"{name[: most // 2]}…{name[-((most - 1) // 2) :]}"
    return "".join(c if _is_text(c) else repr(c)[1:-1] for c in name)


def _is_text(character: str) -> bool:
    """Besides what prints, scripts need their own spaces, and Persian and emoji their joiners."""
    return (
        character.isprintable()
        or character in "\u200c\u200d"
        or unicodedata.category(character) == "Zs"
    )


def escaped(name: str) -> str:
    """Return a name as it is written in HTML."""
    return html.escape(legible(name))
