import numpy as np
import pytest

import memid


def stored(table):
    d = memid.InfluenceDiagram()
    d.add_chance("sky", ["clear", "grey"])
    d.add_chance("ground", ["dry", "wet"], parents=["sky"], table=table)
    return d["ground"].table


@pytest.mark.parametrize(
    "table",
    [
        [[1, 0], [0.25, 0.75]],
        {"grey": {"wet": 0.75, "dry": 0.25}, "clear": "dry"},
        {("clear",): [1, 0], ("grey",): [0.25, 0.75]},
        lambda sky: "dry" if sky == "clear" else [0.25, 0.75],
    ],
)
def test_every_form_gives_the_same_table(table):
    assert stored(table).tolist() == [[1, 0], [0.25, 0.75]]


def test_rounded_rows_are_normalised_once():
    table = stored([[0.333333, 0.666666], [0.1, 0.9]])
    assert table.sum(axis=1) == pytest.approx([1, 1], abs=1e-15)
    assert np.array_equal(stored(table), table)


def test_the_callers_array_stays_theirs():
    mine = np.eye(2)
    table = stored(mine)
    mine[0] = 7
    assert table.tolist() == [[1, 0], [0, 1]]


def test_pandas_tables_are_read_by_their_labels():
    pd = pytest.importorskip("pandas")
    d = memid.InfluenceDiagram()
    d.add_chance("a", ["x", "y"], table=pd.Series({"y": 0.9, "x": 0.1}))
    frame = pd.DataFrame([[0.2, 0.8], [0.3, 0.7]], index=["y", "x"], columns=["q", "p"])
    d.add_chance("b", ["p", "q"], parents=["a"], table=frame)
    d.add_utility("u", parents=["a", "b"], table=frame)
    d.add_chance("c", ["x", "y"], table=pd.Series([0.9, 0.1]))
    assert d["a"].table.tolist() == [0.1, 0.9]
    assert d["b"].table.tolist() == d["u"].table.tolist() == [[0.7, 0.3], [0.8, 0.2]]
    assert d["c"].table.tolist() == [0.9, 0.1]
    with pytest.raises(memid.ModelError, match="no state 'z'"):
        d.add_chance("e", ["x", "y"], table=pd.Series({"z": 0.9, "x": 0.1}))
