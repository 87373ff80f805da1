"""What the tests of the formats share."""

from pathlib import Path

import memid

SAMPLES = Path(__file__).parent / "samples"

REPORT = [
    [[0, 0.7, 0.2, 0.1], [1, 0, 0, 0]],
    [[0, 0.3, 0.4, 0.3], [1, 0, 0, 0]],
    [[0, 0.1, 0.25, 0.65], [1, 0, 0, 0]],
]


def picnic(**options):
    """The model of the `picnic` samples. Its axes have unequal sizes, so none can be swapped."""
    d = memid.InfluenceDiagram(**options)
    d.add_chance("Weather", ["dry", "mixed", "wet"], table=[0.5, 0.3, 0.2])
    d.add_decision("Ask", ["yes", "no"])
    reports = ["none", "good", "fair", "poor"]
    d.add_chance("Report", reports, parents=["Weather", "Ask"], table=REPORT)
    d.add_decision("Go", ["out", "home"], parents=["Report"])
    d.add_utility("Fee", parents=["Ask"], table=[-1, 0])
    d.add_utility("Joy", parents=["Weather", "Go"], table=[[20, 2], [5, 3], [-30, 4]])
    return d


def edited(sample, *changes):
    """Return a sample's text, with each (old, new) pair replaced once."""
    text = (SAMPLES / sample).read_text(encoding="utf-8")
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    return text


def nodes_xdsl(nodes):
    return f"<smile><nodes>{nodes}</nodes></smile>"
