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
    "chance": f'shape=ellipse, fillcolor="#fdf3e1", color="{ORANGE}", margin="0.06,0.04"',
    "decision": f'shape=box, fillcolor="#e2eefa", color="{BLUE}", margin="0.14,0.06"',
    "memory": f'shape=ellipse, fillcolor="#c3c8d0", color="{GREY}", margin="0.04,0.04"',
    "utility": f'shape=diamond, fillcolor="#e2f4e9", color="{GREEN}", margin="0.02,0.05"',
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
    font = 'fontname="Helvetica"'
    caption = "<br/>".join(map(_text, textwrap.wrap(note, 70)))
    lines = [
        f"graph [rankdir={'LR' if direction == 'right' else 'TB'}, bgcolor=transparent, pad=0.1, "
        f'nodesep=0.22, ranksep=0.38, nslimit=20, {font}, fontsize=11, fontcolor="{GREY}"];',
        f'node [style=filled, penwidth=1.3, height=0.42, {font}, fontsize=12, fontcolor="{_INK}"];',
        f'edge [color="{GREY}", penwidth=1.2, arrowsize=0.7, {font}, fontsize=11, '
        f'fontcolor="{GREY}"];',
        *statements,
        *([f"label=<<br/>{caption}>;"] if note else []),
    ]
    dot = "digraph memid {\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    svg = _render(dot, "svg").decode()
    return Drawing(svg=svg[svg.index("<svg") :], dot=dot, note=note)


def label(*lines: str, small: Iterable[str] = ()) -> str:
    """Return the attribute that shows these lines as they are, and any `small` ones under them."""
    parts = [_text(part) for line in lines for part in _wrapped(line)]
    parts += [f'<font point-size="9.5">{_text(p)}</font>' for line in small for p in _wrapped(line)]
    return f"label=<{'<br/>'.join(parts)}>" if parts else 'label=""'


def _wrapped(line: str) -> list[str]:
    return textwrap.wrap(legible(line), _LINE)


def _text(text: str) -> str:
    r"""Escape text for an HTML-like label, in which Graphviz also expands the likes of \N."""
    return html.escape(text).replace("\\", "\\\\").replace("]", "&#93;")


def _render(dot: str, kind: str) -> bytes:
    graph = library("pygraphviz").AGraph(string=dot)
    if kind == "png":
        graph.graph_attr["dpi"] = _PNG_DPI
    return bytes(graph.draw(format=kind, prog="dot"))
