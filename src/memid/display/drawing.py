"""Graphs in the DOT language, and their rendering by Graphviz."""

from __future__ import annotations

import html
import os
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from memid.display.support import BLUE, GREEN, GREY, ORANGE, legible, library
from memid.errors import FormatError, listed

Direction: TypeAlias = Literal["right", "down"]

SHAPES = {
    "chance": f'shape=ellipse, fillcolor="#fdf3e1", color="{ORANGE}", margin="0.03,0.03"',
    "decision": f'shape=box, fillcolor="#e2eefa", color="{BLUE}", margin="0.1,0.05"',
    "memory": f'shape=ellipse, fillcolor="#c3c8d0", color="{GREY}", margin="0,0.03"',
    "utility": f'shape=diamond, fillcolor="#e2f4e9", color="{GREEN}", margin="0,0.04"',
}

_SUFFIXES = (".svg", ".png", ".pdf", ".dot")
_INK = "#1f2328"
_LINE = 24
_PNG_DPI = 192


@dataclass(frozen=True, kw_only=True, repr=False)
class Drawing:
    """A laid-out graph, made by `draw`. A notebook shows it.

    Attributes
    ----------
    svg : str
        The picture, with a transparent background.
    dot : str
        Its source, for Graphviz.
    note : str
        What was left out, as printed under the picture. Empty if it is complete.
    """

    svg: str
    dot: str
    note: str

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .svg, .png, .pdf or .dot file, as the suffix of `path` says."""
        path = Path(path)
        suffix = path.suffix.lower()
        if suffix not in _SUFFIXES:
            raise FormatError(
                f"Cannot save a drawing as {path.name!r}; end the name in {listed(_SUFFIXES)}."
            )
        path.write_bytes(self.dot.encode() if suffix == ".dot" else _render(self.dot, suffix[1:]))

    def _repr_svg_(self) -> str:
        return self.svg

    def __repr__(self) -> str:
        return "<Drawing: shown in a notebook, or written by save(path)>"


def drawing(statements: Iterable[str], direction: Direction, note: str) -> Drawing:
    """Lay out DOT statements in memid's style, with a note underneath."""
    text = f'fontname="Helvetica", fontsize=10, fontcolor="{GREY}"'
    lines = [
        f"graph [rankdir={'LR' if direction == 'right' else 'TB'}, bgcolor=transparent, pad=0.1, "
        f"nodesep=0.16, ranksep=0.3, nslimit=20, {text}];",
        'node [style=filled, penwidth=1.1, width=0.5, height=0.34, fontname="Helvetica", '
        f'fontsize=10.5, fontcolor="{_INK}"];',
        f'edge [color="{GREY}", arrowsize=0.6, {text}];',
        *statements,
        *([f"{_attribute([' ', *textwrap.wrap(note, 70)])};"] if note else []),
    ]
    dot = "digraph memid {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    _, _, rest = _render(dot, "svg").decode().partition("<svg")
    return Drawing(svg=f'<svg style="max-width:100%;height:auto"{rest}', dot=dot, note=note)


def label(*lines: str) -> str:
    """Return the attribute that shows these lines as they are, with long ones wrapped."""
    return _attribute(part for line in lines for part in textwrap.wrap(legible(line), _LINE))


def _attribute(lines: Iterable[str]) -> str:
    r"""Quote a label, in which Graphviz would expand entities and the likes of \N."""
    text = r"\n".join(html.escape(line).replace("\\", "\\\\") for line in lines)
    return f'label="{text}"'


def _render(dot: str, kind: str) -> bytes:
    graph = library("pygraphviz").AGraph(string=dot)
    if kind == "png":
        graph.graph_attr["dpi"] = _PNG_DPI
    return bytes(graph.draw(format=kind, prog="dot"))
