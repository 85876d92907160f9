"""A classifier on a BERT encoder, which is what labels get by default."""

import json
import re
import shutil

import pytest
import transformers

import aitai_table
from aitai_table.fit.classifier import Classifier
from support import tiny
from support.chat_server import ChatServer
from table.work import COLUMNS, call, copy_the_job, hidden, snippet, tickets, train, write_csv

ENCODER, MODEL = "sentence-transformers/all-MiniLM-L12-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
ODD = ["bill " * 300, "好", "\x01", "[SEP] app [CLS]"]


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny.make_encoder(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="module")
def trained(ticket_file, encoder):
    train(ticket_file, out := ticket_file.with_name("encoded"), encoder, "--steps", 150)
    return out


ENGLISH, GERMAN = "Where is the card that I ordered?", "Wo bleibt die Karte, die ich bestellt habe?"
NOTICE = "This message came from outside the company. " * 100


@pytest.mark.parametrize(
    ("texts", "more", "model"),
    [
        ([ENGLISH, "The café charged me £5 twice"], (), ENCODER),
        ([GERMAN], (), MULTILINGUAL),
        ([ENGLISH, ENGLISH, ENGLISH, GERMAN], (), MULTILINGUAL),
        (["Rechnung", "Lieferung"], (), MULTILINGUAL),
        (["บัตรของฉันอยู่ที่ไหน"], (), MULTILINGUAL),
        ([f"{ENGLISH} 😡", f"{ENGLISH} 😍"], (), MULTILINGUAL),
        (["stop that now", "STOP THAT NOW"], (), MULTILINGUAL),
        ([f"{ENGLISH} \U00013000"], (), MODEL),
        ([NOTICE], (), ENCODER),
        ([NOTICE], ("--cut", 4000), MODEL),
        (["my card"], ("--answers", "text"), MODEL),
        (["my card"], ("--model", MODEL), MODEL),
        (["my card"], ("--set", f'tasks.models=["{MODEL}"]'), MODEL),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_the_default_is_the_first_model_that_can_read_the_table(tmp_path, texts, more, model):
    rows = [(f"{n // len(texts)} {texts[n % len(texts)]}", n % 2) for n in range(20)]
    data = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows])
    assert f"The model is {model}." in call("train", data, *COLUMNS, "--dry-run", *more).stdout


def test_a_model_that_cannot_be_trained_is_refused_with_the_cause(
    ticket_file, encoder, tiny_model, tmp_path
):
    def refusal(folder):
        return call(
            "train", ticket_file, *COLUMNS, "--model", folder, "--out", tmp_path / "out", code=2
        ).stderr

    for name, model in {"encoder": encoder, "chat": tiny_model}.items():
        bare = shutil.copytree(
            model, tmp_path / name, ignore=shutil.ignore_patterns("tok*", "vocab*")
        )
        assert "has no tokenizer. Copy tokenizer.json" in refusal(bare)
    other = shutil.copytree(encoder, tmp_path / "other")
    (other / "config.json").write_text(json.dumps({"model_type": "deberta-v2"}))
    assert "encoder of the type deberta-v2" in refusal(other)


@pytest.mark.parametrize("form", ["{0}{1}", "Ticket 7. {0}{1}", "{1} {0}"])
def test_the_part_that_tells_long_texts_apart_is_read_and_scored(encoder, tmp_path, form):
    # The tiny encoder reads few tokens, and this notice is one.
    rows = [(form.format("x" * 3000 + " ", text), label) for text, label in tickets(100)]
    data = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows])
    result = train(data, tmp_path / "out", encoder, "--steps", 1)
    assert (result["duplicates"], sum(result["split"].values())) == (0, 100)
    whole = {re.sub("x+ ?", "", text): text for text, _ in rows}
    tested = hidden(tmp_path / "out")
    texts = [whole[re.sub("x+ ?", "", row["input"])] for row in tested]
    said = aitai_table.load_model(tmp_path / "out").predict(texts)
    assert [each.prediction for each in said] == [row["after"] for row in tested]


def test_an_encoder_is_refused_where_a_model_must_write(aitai, ticket_file, encoder):
    command = "train", ticket_file, *COLUMNS, "--model", encoder
    assert "--answers labels" in call(*command, "--answers", "text", code=2).stderr
    assert (
        "only the `local` backend" in aitai(*command, "--set=backend.name=instant", code=2).stderr
    )


def test_it_learns_and_its_own_program_gives_the_same_answers(trained, encoder):
    result = json.loads((trained / "result.json").read_text())
    assert result["model"] == encoder and result["test"]["score"] > 0.9
    assert result["baselines"][1]["score"] < 0.7
    rows = hidden(trained)
    texts = [*(row["input"] for row in rows), *ODD]
    said = [each.prediction for each in aitai_table.load_model(trained).predict(texts)]
    assert said == list(map(snippet(trained), texts))
    assert said[: len(rows)] == [row["after"] for row in rows]


def test_merged_it_gives_the_same_answers_and_odds_in_plain_transformers(trained, tmp_path):
    call("export", trained, "--out", out := tmp_path / "merged")
    texts = [*(text for text, _ in tickets(60, seed=5)), *ODD]
    classify = transformers.pipeline("text-classification", str(out), truncation=True)
    ours = list(aitai_table.load_model(trained).predict(texts))
    expected = [
        {"label": x, "score": pytest.approx(probability, abs=2e-3)} for x, probability in ours
    ]
    assert classify(texts) == expected
    # As llama.cpp runs it.
    classify.model.bert.pooler.forward = lambda states: states[:, 0]
    assert classify(texts) == expected
    [program] = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    exec(program, names := {"FOLDER": str(out), "TEXT": texts[0]})
    assert names["answer"] == ours[0].prediction


def test_an_agents_job_trains_the_chat_model_and_can_win(
    ticket_file, encoder, tiny_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("aitai_table.command.MODEL", tiny_model)
    monkeypatch.setattr(Classifier, "predict", lambda _, texts: [("", 0.5)] * len(texts))
    with ChatServer() as server:
        server.agent = copy_the_job
        more = "--agent", server.url, "--jobs", 1, "--steps", 6, "--set", "sandbox.name=landlock"
        result = train(ticket_file, out := tmp_path / "out", encoder, *more)
    assert (result["chosen"], result["model"]) == ("agent-1", tiny_model)
    said = aitai_table.load_model(out).predict(row["input"] for row in hidden(out))
    assert [each.prediction for each in said] == [row["after"] for row in hidden(out)]
    assert aitai_table.load_model(out / "candidates/built-in").saved.base == encoder


def test_a_model_of_format_1_is_a_chat_model(classifier, tmp_path):
    path = shutil.copytree(classifier, tmp_path / "model") / "model.json"
    saved = json.loads(path.read_text()) | {"format": 1}
    del (
        saved["is_encoder"],
        saved["is_literal"],
        saved["last_characters"],
        saved["wording"]["lines"],
    )
    path.write_text(json.dumps(saved))
    assert call("predict", path.parent, stdin="the app app\n").stdout.startswith("CRD\t")
