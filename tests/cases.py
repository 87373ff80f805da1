"""Small diagrams with known optima, as drawn and with no-forgetting."""

from typing import NamedTuple

import memid


class Case(NamedTuple):
    as_drawn: float
    no_forgetting: float
    nodes: list
    """Each is (kind, name, states, parents, table)."""

    def build(self, *, no_forgetting=True):
        diagram = memid.InfluenceDiagram(no_forgetting=no_forgetting)
        for kind, name, states, parents, table in self.nodes:
            if kind == "chance":
                diagram.add_chance(name, states, parents=parents, table=table)
            elif kind == "decision":
                diagram.add_decision(name, states, parents=parents)
            else:
                diagram.add_utility(name, parents=parents, table=table)
        return diagram


_WELDING = Case(
    -12.75,
    -12.75,
    [
        ("chance", "Crack", ["no", "yes"], [], [0.75, 0.25]),
        ("decision", "Scan", ["no", "yes"], [], None),
        (
            "chance",
            "Echo",
            ["clear", "flaw", "skipped"],
            ["Scan", "Crack"],
            [[[0.0, 0.0, 1.0], [0.0, 0.0, 1.0]], [[0.95, 0.05, 0.0], [0.2, 0.8, 0.0]]],
        ),
        ("decision", "Weld", ["no", "yes"], ["Scan", "Echo"], None),
        ("utility", "Fee", None, ["Scan"], [0.0, -3.0]),
        ("utility", "Loss", None, ["Crack", "Weld"], [[0.0, -20.0], [-100.0, -20.0]]),
    ],
)

CASES = {
    "evidence_normalised": Case(
        2.0,
        2.0,
        [
            ("chance", "Wind", ["calm", "breeze", "gale"], [], [0.5, 0.3, 0.2]),
            ("chance", "Flag", ["limp", "flying"], ["Wind"], [[0.9, 0.1], [0.4, 0.6], [0.0, 1.0]]),
            ("decision", "Sail", ["no", "yes"], [], None),
            ("utility", "Joy", None, ["Wind", "Sail"], [[2.0, 1.0], [2.0, 9.0], [2.0, -6.0]]),
        ],
    ),
    "forbidden_surgery": Case(
        87.62,
        87.62,
        [
            ("chance", "Dis", ["no", "yes"], [], [0.6, 0.4]),
            ("decision", "Test", ["no", "yes"], [], None),
            (
                "chance",
                "Res",
                ["neg", "pos", "none"],
                ["Test", "Dis"],
                [[[0.0, 0.0, 1.0], [0.0, 0.0, 1.0]], [[0.9, 0.1, 0.0], [0.15, 0.85, 0.0]]],
            ),
            ("decision", "Treat", ["wait", "drug", "surgery"], ["Test", "Res"], None),
            ("utility", "Cost", None, ["Test"], [0.0, -2.0]),
            (
                "utility",
                "Health",
                None,
                ["Dis", "Treat"],
                [[100.0, 90.0, 92.0], [20.0, 60.0, 85.0]],
            ),
            (
                "utility",
                "Ban",
                None,
                ["Res", "Treat"],
                [[0.0, 0.0, -1000000.0], [0.0, 0.0, 0.0], [0.0, 0.0, -1000000.0]],
            ),
        ],
    ),
    "imposed_policy": _WELDING,
    "impossible_evidence": _WELDING,
    "impossible_observation": _WELDING,
    "missing_table": Case(
        26.95,
        26.95,
        [
            ("chance", "Soil", ["poor", "rich"], [], [0.45, 0.55]),
            ("decision", "Feed", ["no", "yes"], ["Soil"], None),
            (
                "chance",
                "Yield",
                ["small", "large"],
                ["Soil", "Feed"],
                [[[0.8, 0.2], [0.4, 0.6]], [[0.3, 0.7], [0.2, 0.8]]],
            ),
            ("utility", "Net", None, ["Yield", "Feed"], [[10.0, 4.0], [40.0, 34.0]]),
        ],
    ),
    "off_policy_table": Case(
        14.6,
        14.6,
        [
            ("decision", "Site", ["hill", "shore"], [], None),
            ("chance", "Flood", ["no", "yes"], ["Site"], [[0.9, 0.1], [0.6, 0.4]]),
            ("decision", "Wall", ["none", "low", "high"], ["Site"], None),
            (
                "utility",
                "Worth",
                None,
                ["Site", "Flood", "Wall"],
                [[[10.0, 8.0, 5.0], [0.0, 6.0, 5.0]], [[20.0, 18.0, 15.0], [-20.0, 4.0, 14.0]]],
            ),
        ],
    ),
    "oil_three_decisions": Case(
        28.032,
        28.032,
        [
            ("chance", "Oil", ["dry", "wet", "soak"], [], [0.5, 0.3, 0.2]),
            ("decision", "Test", ["no", "yes"], [], None),
            (
                "chance",
                "Seis",
                ["closed", "open", "diffuse", "none"],
                ["Test", "Oil"],
                [
                    [[0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0, 1.0], [0.0, 0.0, 0.0, 1.0]],
                    [[0.1, 0.3, 0.6, 0.0], [0.3, 0.4, 0.3, 0.0], [0.5, 0.4, 0.1, 0.0]],
                ],
            ),
            ("decision", "Drill", ["no", "yes"], ["Test", "Seis"], None),
            (
                "chance",
                "Found",
                ["nothing", "some", "much"],
                ["Drill", "Oil"],
                [
                    [[1.0, 0.0, 0.0], [1.0, 0.0, 0.0], [1.0, 0.0, 0.0]],
                    [[1.0, 0.0, 0.0], [0.0, 1.0, 0.0], [0.0, 0.0, 1.0]],
                ],
            ),
            ("chance", "Market", ["low", "high"], [], [0.6, 0.4]),
            ("chance", "Report", ["down", "up"], ["Market"], [[0.8, 0.2], [0.3, 0.7]]),
            ("decision", "Sale", ["forward", "spot"], ["Found", "Report"], None),
            ("utility", "UT", None, ["Test"], [0.0, -10.0]),
            ("utility", "UD", None, ["Drill"], [0.0, -70.0]),
            (
                "utility",
                "US",
                None,
                ["Found", "Sale", "Market"],
                [
                    [[0.0, 0.0], [0.0, 0.0]],
                    [[120.0, 120.0], [80.0, 170.0]],
                    [[270.0, 270.0], [180.0, 380.0]],
                ],
            ),
        ],
    ),
    "payoff_bypasses_last_decision": Case(
        7.6,
        7.6,
        [
            ("decision", "A", ["no", "yes"], [], None),
            ("chance", "X", ["no", "yes"], ["A"], [[0.9, 0.1], [0.2, 0.8]]),
            ("chance", "Y", ["no", "yes"], ["X"], [[0.9, 0.1], [0.2, 0.8]]),
            ("decision", "B", ["no", "yes"], ["A", "X"], None),
            ("utility", "U", None, ["Y"], [0.0, 10.0]),
            ("utility", "V", None, ["B"], [0.0, 1.0]),
        ],
    ),
    "pigs_4_months": Case(
        726.8121,
        729.225,
        [
            ("chance", "h1", ["ill", "ok"], [], [0.1, 0.9]),
            ("chance", "t1", ["pos", "neg"], ["h1"], [[0.8, 0.2], [0.1, 0.9]]),
            ("decision", "d1", ["leave", "treat"], ["t1"], None),
            ("utility", "u1", None, ["d1"], [0.0, -100.0]),
            (
                "chance",
                "h2",
                ["ill", "ok"],
                ["h1", "d1"],
                [[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.1, 0.9]]],
            ),
            ("chance", "t2", ["pos", "neg"], ["h2"], [[0.8, 0.2], [0.1, 0.9]]),
            ("decision", "d2", ["leave", "treat"], ["t2"], None),
            ("utility", "u2", None, ["d2"], [0.0, -100.0]),
            (
                "chance",
                "h3",
                ["ill", "ok"],
                ["h2", "d2"],
                [[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.1, 0.9]]],
            ),
            ("chance", "t3", ["pos", "neg"], ["h3"], [[0.8, 0.2], [0.1, 0.9]]),
            ("decision", "d3", ["leave", "treat"], ["t3"], None),
            ("utility", "u3", None, ["d3"], [0.0, -100.0]),
            (
                "chance",
                "h4",
                ["ill", "ok"],
                ["h3", "d3"],
                [[[0.9, 0.1], [0.5, 0.5]], [[0.2, 0.8], [0.1, 0.9]]],
            ),
            ("utility", "sell", None, ["h4"], [300.0, 1000.0]),
        ],
    ),
    "product_utility": Case(
        12.96,
        12.96,
        [
            ("chance", "Ill", ["no", "yes"], [], [0.7, 0.3]),
            ("decision", "Treat", ["no", "yes"], [], None),
            ("utility", "Value", None, ["Ill", "Treat"], [[18.0, 13.3], [1.2, 7.2]]),
        ],
    ),
    "risk_profile": Case(
        9.469,
        9.469,
        [
            ("chance", "Economy", ["slump", "boom"], [], [0.3, 0.7]),
            ("chance", "Tip", ["sell", "buy"], ["Economy"], [[0.7, 0.3], [0.2, 0.8]]),
            ("chance", "Rate", ["low", "high"], ["Economy"], [[0.6, 0.4], [0.25, 0.75]]),
            ("decision", "Invest", ["no", "yes"], ["Tip"], None),
            ("utility", "Fee", None, ["Invest"], [0.0, -2.0]),
            (
                "utility",
                "Return",
                None,
                ["Economy", "Rate", "Invest"],
                [[[0.0, -30.0], [1.0, -50.0]], [[0.0, 40.0], [1.0, 20.0]]],
            ),
        ],
    ),
    "table_axis_order": Case(
        -13.313,
        -13.313,
        [
            ("chance", "Age", ["young", "mid", "old"], [], [0.2, 0.5, 0.3]),
            ("chance", "Zone", ["north", "south"], [], [0.65, 0.35]),
            (
                "chance",
                "Claim",
                ["nil", "small", "big", "total"],
                ["Zone", "Age"],
                [
                    [[0.1, 0.2, 0.3, 0.4], [0.7, 0.1, 0.1, 0.1], [0.05, 0.15, 0.2, 0.6]],
                    [[0.4, 0.4, 0.1, 0.1], [0.0, 0.5, 0.25, 0.25], [0.3, 0.0, 0.6, 0.1]],
                ],
            ),
            ("decision", "Policy", ["basic", "plus", "full"], ["Age"], None),
            (
                "utility",
                "Net",
                None,
                ["Policy", "Claim"],
                [
                    [0.0, -5.0, -20.0, -40.0],
                    [-6.0, -7.0, -14.0, -30.0],
                    [-17.0, -17.0, -17.0, -17.0],
                ],
            ),
        ],
    ),
    "tiger_3_steps": Case(
        -3.0,
        2.72,
        [
            ("chance", "s1", ["L", "R"], [], [0.5, 0.5]),
            ("decision", "a1", ["listen", "openL", "openR"], [], None),
            ("utility", "r1", None, ["s1", "a1"], [[-1.0, -100.0, 10.0], [-1.0, 10.0, -100.0]]),
            (
                "chance",
                "s2",
                ["L", "R"],
                ["s1", "a1"],
                [[[1.0, 0.0], [0.5, 0.5], [0.5, 0.5]], [[0.0, 1.0], [0.5, 0.5], [0.5, 0.5]]],
            ),
            (
                "chance",
                "o2",
                ["hL", "hR"],
                ["s2", "a1"],
                [[[0.85, 0.15], [0.5, 0.5], [0.5, 0.5]], [[0.15, 0.85], [0.5, 0.5], [0.5, 0.5]]],
            ),
            ("decision", "a2", ["listen", "openL", "openR"], ["o2"], None),
            ("utility", "r2", None, ["s2", "a2"], [[-1.0, -100.0, 10.0], [-1.0, 10.0, -100.0]]),
            (
                "chance",
                "s3",
                ["L", "R"],
                ["s2", "a2"],
                [[[1.0, 0.0], [0.5, 0.5], [0.5, 0.5]], [[0.0, 1.0], [0.5, 0.5], [0.5, 0.5]]],
            ),
            (
                "chance",
                "o3",
                ["hL", "hR"],
                ["s3", "a2"],
                [[[0.85, 0.15], [0.5, 0.5], [0.5, 0.5]], [[0.15, 0.85], [0.5, 0.5], [0.5, 0.5]]],
            ),
            ("decision", "a3", ["listen", "openL", "openR"], ["o3"], None),
            ("utility", "r3", None, ["s3", "a3"], [[-1.0, -100.0, 10.0], [-1.0, 10.0, -100.0]]),
        ],
    ),
}
