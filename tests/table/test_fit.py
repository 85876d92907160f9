"""When the built-in training saves, stops and goes back."""

import queue

import pytest
from safetensors.torch import load_file

from aitai_table import display
from aitai_table.fit import loop
from aitai_table.fit.classifier import Classifier
from aitai_table.fit.learner import Check
from table.work import COLUMNS, call, hidden, train


@pytest.mark.parametrize("step", [20, 45], ids=["in the search", "in the finish"])
def test_a_stopped_training_keeps_a_model_and_the_same_command_ends_it_the_same(
    ticket_file, classifier, tiny_model, tmp_path, monkeypatch, step
):
    def stop(_, now):
        if now.number == step:
            raise KeyboardInterrupt

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    command = "train", ticket_file, *COLUMNS, "--model", tiny_model
    with monkeypatch.context() as patch:
        patch.setattr(display.Progress, "step", stop)
        assert "holds the best model so far" in call(*command, code=1).stderr
    [out] = (tmp_path / "runs/tables").iterdir()
    assert call("predict", out, stdin="the app app\n").stdout.startswith("CRD\t")

    assert f"Going on from step {step}." in call(*command).stderr
    for name in ("head.safetensors", "adapter/adapter_model.safetensors"):
        ours, theirs = load_file(out / name), load_file(classifier / name)
        assert all(ours[key].allclose(theirs[key], atol=1e-3) for key in theirs)


def test_training_stops_when_it_gets_worse_and_goes_back_to_the_best(
    ticket_file, tiny_model, tmp_path, monkeypatch
):
    losses, heads, batches = iter([3, 1, 2, 2]), [], []
    accumulate = Classifier.accumulate

    def check(self, examples):
        heads.append(self.head.weight.clone())
        return Check(0.5, [next(losses)] * len(examples))

    def note(self, examples, rng):
        batches.append((self.head.weight.clone(), set(examples)))
        return accumulate(self, examples, rng)

    monkeypatch.setattr(Classifier, "check", check)
    monkeypatch.setattr(Classifier, "accumulate", note)
    train(ticket_file, tmp_path / "out", tiny_model, "--steps", 60)
    assert len(batches) == 30 + 5 and batches[30][0].equal(heads[1])
    searched, finished = (set().union(*(b for _, b in x)) for x in (batches[:30], batches[30:]))
    assert (len(searched), len(finished - searched)) == (130, 30)
    assert not {row["input"] for row in hidden(tmp_path / "out")} & {t for t, _ in finished}


@pytest.mark.parametrize(
    ("accuracy", "loss", "rows", "steps"),
    [(1, 0.001, 100, 10 + 5), (0.99, 0.001, 100, 60), (1, 0.1, 100, 60), (1, 0.001, 99, 60)],
)
def test_the_search_ends_once_the_model_is_sure_of_many_rows(
    ticket_file, tiny_model, tmp_path, monkeypatch, accuracy, loss, rows, steps
):
    numbers, checks = [], iter([Check(0.5, [1] * rows)])
    monkeypatch.setattr(
        Classifier, "check", lambda *_: next(checks, Check(accuracy, [loss] * rows))
    )
    monkeypatch.setattr(display.Progress, "step", lambda _, step: numbers.append(step.number))
    train(ticket_file, tmp_path / "out", tiny_model, "--steps", 60)
    assert max(numbers) == steps


def test_the_clock_ends_training_within_the_budget(ticket_file, tiny_model, tmp_path, monkeypatch):
    clock, accumulate = [0], Classifier.accumulate

    def slowly(*arguments):
        clock[0] += 10
        return accumulate(*arguments)

    monkeypatch.setattr(Classifier, "accumulate", slowly)
    monkeypatch.setattr(loop, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    train(ticket_file, tmp_path / "out", tiny_model, "--minutes", 5, "--steps", 1000)
    assert 200 <= clock[0] <= 310


def test_progress_is_repeated_while_nothing_else_is_said(monkeypatch):
    said = queue.SimpleQueue()
    monkeypatch.setattr(display, "QUIET_SECONDS", 0.01)
    monkeypatch.setattr(display.cli, "echo", lambda text, err: said.put(text))
    with display.Progress() as progress:
        progress.stage("Testing.")
        assert "Testing." in [said.get(timeout=60) for _ in range(9)][-1]
