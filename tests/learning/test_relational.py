"""Learning plate models from a table for each plate."""

import math

import numpy as np
import pandas as pd
import pytest

import memid
from examples import similar_courses
from memid import ModelError
from tests.learning import oracle

STUDENTS = pd.DataFrame({"student": ["ann", "bo", "cy"], "intelligence": ["high", "low", "high"]})
COURSES = pd.DataFrame({"course": [101, 102], "difficulty": ["easy", "hard"]})
GRADES = pd.DataFrame(
    {"student": ["ann", "ann", "bo", "cy"], "course": [101, 102, 101, 101], "grade": list("ABBA")}
)
TABLES = [STUDENTS, COURSES, GRADES]


def school(table_per=()):
    plates = memid.Plates(["student", "course"])
    plates.add_chance("intelligence", ["low", "high"], plates=["student"])
    plates.add_chance("difficulty", ["easy", "hard"], plates=["course"])
    plates.add_chance(
        "grade",
        ["A", "B"],
        plates=["student", "course"],
        parents=["intelligence", "difficulty"],
        table_per=table_per,
    )
    return plates


def nested():
    plates = memid.Plates(["course"])
    plates.add_plate("student", within="course")
    plates.add_plate("exam", within="student")
    plates.add_chance("able", 2, plates=["student"])
    plates.add_chance("passed", 2, plates=["exam"], parents=["able"])
    return plates


@pytest.mark.parametrize(
    "data",
    [
        TABLES,
        {"students": STUDENTS, "courses": COURSES, "grades": GRADES},
        [GRADES.to_dict("list"), STUDENTS.set_index("student"), COURSES.set_index("course")],
        [STUDENTS, COURSES, GRADES.reindex(range(6))],
        [STUDENTS, COURSES.astype(str), GRADES.assign(student=GRADES["student"] + " ")],
        GRADES.merge(STUDENTS).merge(COURSES),
    ],
    ids=["list", "titled", "indexes", "blank rows make floats", "text", "one joined table"],
)
def test_each_object_counts_once(data):
    learned = memid.learn(school(), data)
    assert learned.counts("intelligence").tolist() == [1, 2]
    assert learned.counts("difficulty").tolist() == [1, 1]
    assert learned.counts("grade").tolist() == [[[0, 1], [0, 0]], [[2, 0], [0, 1]]]
    assert len(learned.diagram) == 9
    assert learned.diagram["grade[cy,101]"].parents == ("intelligence[cy]", "difficulty[101]")


def test_a_table_that_belongs_to_a_plate():
    learned = memid.learn(school(["course"]), TABLES)
    assert learned.counts("grade[102]").tolist() == [[[0, 0], [0, 0]], [[0, 0], [0, 1]]]
    assert set(learned.unseen) == {"grade[101]", "grade[102]"}
    next_year = learned.template.ground({"student": ["di"], "course": [102, 103]})
    assert (next_year["grade[di,102]"].table == learned.table("grade[102]")).all()
    assert next_year["grade[di,103]"].table is None
    with pytest.raises(ModelError, match=r"2 tables; name one: 'grade\[101\]'"):
        learned.table("grade")
    with pytest.raises(ModelError, match=r"did you mean 'grade\[10.\]'"):
        learned.table("grade[103]")


def test_a_new_object_starts_from_the_hierarchical_mean():
    learned = memid.learn(school(["course"]), TABLES, hierarchical=["grade"])
    new = learned.template.ground({"student": 1, "course": [103]})["grade[0,103]"]
    np.testing.assert_allclose(new.table, learned.hyperpriors["grade"].mean)


def test_hidden_students_equal_enumeration():
    learned = memid.learn(school(), [COURSES, GRADES], restarts=1, tolerance=1e-14)
    record = {f"grade[{s},{c}]": [g] for s, c, g in GRADES.itertuples(index=False)}
    record |= {"difficulty[101]": ["easy"], "difficulty[102]": ["hard"]}
    assert learned.hidden == ("intelligence",)
    assert learned.log_likelihood == pytest.approx(oracle.log_likelihood(learned.diagram, record))
    counts = oracle.expected_counts(learned.diagram, record)
    pooled = sum(count for name, count in counts.items() if name.startswith("grade"))
    np.testing.assert_allclose(learned.counts("grade"), pooled, atol=1e-5)


def test_an_update_does_not_count_known_objects_again():
    first = memid.learn(school(), [STUDENTS, COURSES, GRADES[:3]])
    whole = memid.learn(school(), TABLES)
    assert first.update(GRADES[3:]).diagram == whole.diagram
    assert first.update([STUDENTS, GRADES[3:]]).diagram == whole.diagram
    assert first.log_predictive(GRADES[3:]) == pytest.approx(math.log(2 / 3))


def test_repeated_samples_need_no_names():
    plates = memid.Plates(["toss"])
    plates.add_chance("side", ["h", "t"], plates=["toss"])
    learned = memid.learn(plates, {"side": ["h", "h", "t"]}).update({"side": ["h"]})
    assert learned.counts("side").tolist() == [3, 1]
    assert learned.score({"side": ["t"]}) == pytest.approx(math.log(2 / 6))


def test_nested_objects_belong_to_their_enclosing_one():
    students = {"course": ["art", "law"], "student": [1, 2], "able": [0, 1]}
    exams = {"student": [2, 2, 1], "passed": [1, 1, 0]}
    learned = memid.learn(nested(), [exams, students])
    assert learned.counts("passed").tolist() == [[1, 0], [0, 2]]
    assert learned.diagram["passed[law,2,0]"].parents == ("able[law,2]",)
    namesakes = {**students, "student": [2, 2]}
    with pytest.raises(ModelError, match="needs a column 'course'"):
        memid.learn(nested(), [namesakes, {"student": [2], "exam": [1], "passed": [1]}])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([STUDENTS, COURSES, GRADES.replace("cy", "cyy")], "student 'cyy'.*did you mean 'cy'"),
        ([STUDENTS, COURSES, GRADES.replace("cy", "bo")], "row 2 and row 3 are both about"),
        ([STUDENTS, COURSES, GRADES.replace("cy", None)], "Table 3, row 3: the student is missing"),
        ([STUDENTS, COURSES, GRADES.drop(columns="course")], "Table 3 needs a column 'course'"),
        ([STUDENTS], "No table has the column 'course'"),
        ({"marks": GRADES.replace("B", "b+")}, "Table 'marks', column 'grade', row 1"),
        ([GRADES.rename(columns={"student": "Students"})], "did you mean 'student'"),
        (
            [*TABLES, {"student": ["bo"], "intelligence": ["high"]}],
            r"Table 4, row 0: intelligence\[bo\] is 'high', but 'low'",
        ),
    ],
)
def test_bad_tables(data, message):
    with pytest.raises(ModelError, match=message):
        memid.learn(school(), data)


def test_plate_models_take_no_weights():
    with pytest.raises(ModelError, match="no weights"):
        memid.learn(school(), TABLES, weights="n")


def test_the_hierarchical_prior_wins_on_held_out_data_from_similar_courses():
    one, separate, hierarchical = similar_courses.losses(30, np.random.default_rng(0))
    assert hierarchical < min(one, separate)


def test_names_that_differ_only_in_case_give_a_warning():
    with pytest.warns(memid.MemidWarning, match="'ann' and 'Ann' differ only in case"):
        memid.learn(school(), [COURSES, GRADES.assign(student=["ann", "Ann", "bo", "cy"])])


def test_a_learned_template_grounds_over_other_objects_without_a_warning(recwarn):
    template = memid.learn(school(["course"]), TABLES, hierarchical=["grade"]).template
    assert template.ground({"student": 1, "course": ["new"]})["grade[0,new]"].table is not None
    assert not recwarn


def test_a_node_without_copies_has_no_table():
    with pytest.raises(ModelError, match="'grade' has no copy in the data"):
        memid.learn(school(), [STUDENTS, COURSES, GRADES[:0]]).table("grade")
