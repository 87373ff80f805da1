"""How results that are made to be printed appear in IPython and in notebooks."""

from __future__ import annotations

from typing import Any


class Printed:
    """A base for results that show their full text, and not their short `repr`."""

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))
