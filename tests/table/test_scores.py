import random

import pytest
from sklearn.metrics import f1_score

from aitai_table import Prediction
from aitai_table.baselines import tfidf
from aitai_table.calibration import calibrate, calibration_error
from aitai_table.reading.read import Row
from aitai_table.scores import COMMON, UNTRAINED, beats, macro_f1, score
from aitai_table.wording import Wording

ROWS = [Row(f"row {n}", "ab"[n % 2]) for n in range(100)]
WORDING = Wording(question="", lead_in="", reply_tokens=1, labels=("a", "b"))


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
    odds = [rng.random() for _ in range(4000)]
    boasts, right = [each**0.2 for each in odds], [rng.random() < each for each in odds]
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
