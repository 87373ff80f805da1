"""Warnings, credible levels, and the special functions that SciPy supplies."""

from __future__ import annotations

import importlib
import inspect
import warnings
from typing import Any

from memid.errors import MemidWarning, ModelError
from memid.model.options import real_number


def warn(message: str) -> None:
    """Issue a warning that points at the line which called into this package."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MemidWarning, stacklevel=level)


def tails(level: float) -> tuple[float, float]:
    """Return the quantiles at the two ends of an equal-tailed interval."""
    if real_number("level", level, positive=True) >= 1:
        raise ModelError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2


def special() -> Any:
    """Return `scipy.special`."""
    try:
        return importlib.import_module("scipy.special")
    except ImportError as error:
        raise ImportError(
            "Credible intervals, predictive probabilities and hierarchical priors need SciPy; "
            "install it with: pip install scipy"
        ) from error
