"""How rows are split, how a reply is read, and how answers are scored."""

import collections
import random

import attrs
import pytest
from sklearn.metrics import f1_score

from aitai import ConfigError
from aitai_table import Prediction
from aitai_table.baselines import tfidf
from aitai_table.calibration import calibrate, calibration_error
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import Row, Table
from aitai_table.reading.spelling import as_numbers
from aitai_table.scores import COMMON, UNTRAINED, beats, macro_f1, score
from aitai_table.split import split
from aitai_table.wording import Wording, choose_wording

ROWS = [Row(f"row {n}", "ab"[n % 2]) for n in range(100)]
WORDING = Wording(question="", lead_in="", reply_tokens=1, labels=("a", "b"))


def table(labels, each=8, text="ticket"):
    rows = [Row(f"{text} {n} of {i}", x) for i, x in enumerate(labels) for n in range(each)]
    return Table(Columns(("text",), "label"), tuple(rows))


def test_inputs_that_differ_only_in_case_or_spacing_are_kept_once():
    rows = [Row(f"Row {n:03} ends", "a") for n in range(100)]
    rows += [Row(f"ROW {n:03} ENDS", "a") for n in range(100)]
    rows += [Row("row  000", "b"), Row("row  000", "b"), Row("row  000", "a")]
    parts = split(rows, 0)
    kept = [*parts.train, *parts.validation, *parts.hidden]
    assert len({row.input.lower() for row in kept}) == len(kept) == 101
    assert (parts.duplicates, parts.conflicts) == (102, 1)
    assert Row("row  000", "b") in kept


def test_inputs_whose_target_changes_with_their_case_are_all_kept():
    rows = [Row(f"stop {n}", "calm") for n in range(20)] + [
        Row(f"STOP {n}", "loud") for n in range(20)
    ]
    parts = split(rows, 0)
    assert {*parts.train, *parts.validation, *parts.hidden} == set(rows)


@pytest.mark.parametrize(("common", "seed"), [(12, 0), (300, 0), (300, 1), (300, 2), (9000, 0)])
def test_a_label_with_three_rows_is_in_the_test_and_in_training(common, seed):
    sizes = {"a": common, "b": 4, "c": 3, "d": 1}
    rows = [Row(f"{label} {n}", label) for label, size in sizes.items() for n in range(size)]
    parts = split(rows, seed)
    assert {row.target for row in parts.hidden} == set("abc")
    assert {row.target for row in parts.train} == set("abcd")
    assert sorted(map(repr, parts.train + parts.validation + parts.hidden)) == sorted(
        map(repr, rows)
    )


def test_each_part_has_the_tables_mix_and_training_has_every_label():
    rows = [Row(str(n), "rare" if n == 0 else "ab"[n % 10 == 0]) for n in range(1000)]
    parts = split(rows, 0)
    assert (len(parts.train), len(parts.validation), len(parts.hidden)) == (650, 150, 200)
    assert Row("0", "rare") in parts.train
    held = collections.Counter(row.target for row in parts.hidden + parts.validation)
    assert 33 <= held["b"] <= 37
    assert split(random.Random(0).sample(rows, 1000), 0) == parts != split(rows, 1)


def test_every_row_of_a_test_table_counts_and_none_is_trained_on():
    rows = [Row(f"row {n}", "ab"[n % 2]) for n in range(41)]
    test = (Row("ROW  7", "b"), Row("new", "a"), Row("new", "a"))
    parts = split(rows, 0, test)
    assert (parts.hidden, parts.tested) == (test, 1)
    assert {*parts.train, *parts.validation} == set(rows) - {Row("row 7", "b")}
    with pytest.raises(ConfigError, match="Every row is among the test rows"):
        split(rows, 0, rows)
    tested = table(["1.0", "2", "3.0"]).spelled_as(table(["1", "2.0"]), as_numbers)
    assert tested.labels == ["1", "2.0", "3.0"]


def test_any_reply_is_read_as_one_of_the_labels():
    labels = ["C", "C#", "CRD", "CRM", "Spam", "spam", "two\nlines", "好"]
    wording = choose_wording(table(labels))
    assert [wording.read(f" {wording.answer(each)}\n\nI think") for each in labels] == labels
    assert wording.read("crm, I think") == "CRM" and wording.read("") in labels


def test_targets_that_are_often_new_are_free_text_unless_the_user_says_otherwise():
    dates = table(["today"] * 60 + [f"May {n}" for n in range(30)], each=1)
    assert not choose_wording(dates).labels and len(choose_wording(dates, "labels").labels) == 31
    wording = choose_wording(table(["New York", "Paris", "Oslo"], each=1))
    assert wording.read(" New York\nMore") == "New York"
    with pytest.raises(ConfigError, match="over 1,000 bytes"):
        choose_wording(table([letter * 1001 for letter in "abc"], each=1))


def test_free_text_is_right_only_if_it_is_the_target_with_its_lines():
    target = "Ada\n  Oslo."
    wording = choose_wording(table([target, "Bo", "Cy"], each=1))
    replies = [
        f" {wording.answer(target)}\nMore",
        "Ada Oslo.",
        "Ada\nOslo.",
        "ada\n  oslo.",
        target[:-1],
    ]
    said = [Prediction(wording.read(each), 0.5) for each in replies]
    found = score([Row("", target)] * 5, wording, said, {UNTRAINED: [""] * 5})
    assert said[0].prediction == target and found.test.score == 1 / 5


def test_a_label_that_no_test_row_has_is_named_and_counts_for_nothing():
    wording = attrs.evolve(WORDING, labels=("a", "b", "c"))
    said = [Prediction(row.target, 1) for row in ROWS]
    found = score(ROWS, wording, said, {UNTRAINED: ["a"] * 100})
    assert (found.untested, found.test.macro_f1) == (("c",), 1)


def right_on(count):
    return [row.target if n < count else "ba"[n % 2] for n, row in enumerate(ROWS)]


def scored(ours, theirs):
    said = [Prediction(each, n / 100) for n, each in enumerate(right_on(ours))]
    others = {COMMON: ["a"] * 100, UNTRAINED: right_on(10), "TF-IDF": right_on(theirs)}
    return score(ROWS, WORDING, said, others)


@pytest.mark.parametrize(
    ("ours", "theirs", "verdict"),
    [
        (52, 10, "warning: the model is not clearly better than the most common target"),
        (90, 91, "warning: the baseline 'TF-IDF' beats the model, 0.910 against 0.900"),
        (90, 88, "100 rows cannot tell it from 'TF-IDF'"),
        (90, 70, "clearly beats every baseline"),
    ],
)
def test_the_verdict_says_when_the_model_is_not_worth_using(ours, theirs, verdict):
    assert verdict in scored(ours, theirs).verdict


def test_the_surest_mistakes_and_the_commonest_confusion_come_first():
    found = scored(91, 50)
    assert [each.input for each in found.mistakes] == [f"row {n}" for n in range(99, 94, -1)]
    assert [(each.target, each.rows) for each in found.confusions] == [("b", 5), ("a", 4)]


def test_macro_f1_is_scikit_learns():
    rng = random.Random(0)
    targets, said = rng.choices("aaabbc", k=99), rng.choices("abd", k=99)
    expected = f1_score(targets, said, labels=list("abc"), average="macro")
    assert macro_f1(targets, said) == pytest.approx(expected)


def test_calibration_makes_confidence_match_accuracy_on_other_rows():
    assert calibration_error([0.95, 0.95, 0.25, 0.25], [1, 0, 0, 1]) == pytest.approx(0.35)
    rng = random.Random(0)
    probabilities = [rng.random() for _ in range(4000)]
    boasts, right = (
        [each**0.2 for each in probabilities],
        [rng.random() < each for each in probabilities],
    )
    line = calibrate(boasts[:1000], right[:1000])
    assert calibration_error(boasts[1000:], right[1000:]) > 0.3
    assert calibration_error(list(map(line, boasts[1000:])), right[1000:]) < 0.05


@pytest.mark.parametrize("has_labels", [True, False])
def test_the_baseline_reads_any_script_and_single_letters(has_labels):
    rows = [Row(f"{n} {word}", word) for n in range(9) for word in ("好", "x", "?")]
    assert tfidf(rows, ["x", "? ?", "很 好"], has_labels) == ["x", "?", "好"]


@pytest.mark.parametrize(
    ("wins", "losses", "clear"),
    [(0, 0, False), (5, 0, False), (6, 0, True), (60, 40, False), (61, 39, True), (0, 9, False)],
)
def test_a_win_is_clear_only_beyond_luck(wins, losses, clear):
    new, old = [1] * wins + [0] * losses + [1] * 50, [0] * wins + [1] * losses + [1] * 50
    assert beats(new, old) is clear
