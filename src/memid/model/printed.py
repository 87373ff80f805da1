"""How results that are made to be printed appear in IPython and in notebooks."""

from __future__ import annotations


class Printed:
    """A base for results that show their full text, and not their short `repr`."""

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": str(self)}
