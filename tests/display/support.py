"""Reading pictures back, and names that are awkward to show."""

from xml.etree import ElementTree

import memid

AWKWARD = [
    '<b>"x"</b>',
    "a &amp; b's",
    "&#65; & <",
    r"\N \G \n \\",
    "ends in \\",
    "$x_1$ or $^$",
    r"\$5",
    "_hidden",
    '"]; x -> y; //',
    "]]> --> <!--",
    "größe 油",
]


def texts(svg):
    """Return the lines of text in a picture, which must be well-formed."""
    return [text.text for text in ElementTree.fromstring(svg).findall(".//{*}text")]


def named(name):
    """Return a diagram that has `name` as a node, a state, an action and an agent."""
    d = memid.InfluenceDiagram()
    d.add_chance(name, [name, "other"], table=[0.4, 0.6])
    d.add_decision("act", [name, "else"], parents=[name], agent=name)
    d.add_utility("gain", parents=[name, "act"], table=[[4, 1], [2, 3]])
    return d
