"""`aitai predict`, the same from Python, and the merged export."""

import contextlib
import csv
import datetime
import gc
import io
import itertools
import json
import re
import resource
import shutil
import sys
import tracemalloc
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import transformers

import aitai_table
from aitai import ConfigError
from aitai_table.fit.classifier import Classifier
from table.work import LABELS, call, hidden, snippet, tickets, train, write_csv

ROWS = [
    ["id", "Text", "note", "note", "prediction"],
    ["007", "my bill, the bill", "=1+1", "-5", "old"],
    ["8", "", "@x", "a\x01\nb", ""],
]
HEADER = ["id", "Text", "note", "note.1", "prediction.1", "prediction", "confidence"]
SAID = [LABELS["bill"], "", LABELS["parcel"]]


def predict(model, data, out):
    assert json.loads(call("predict", model, data, "--out", out, "--json").stdout)["rows"]
    return out


def test_free_text_is_scored_as_it_is_predicted_whatever_it_trained_in(
    ticket_file, tiny_models, tmp_path
):
    train(ticket_file, tmp_path / "m", tiny_models["16-bit"], "--answers", "text", "--steps", 60)
    rows = hidden(tmp_path / "m")
    said, sure = zip(
        *aitai_table.load_model(tmp_path / "m").answer(r["input"] for r in rows), strict=True
    )
    assert list(said) == [row["after"] for row in rows]
    assert sure == pytest.approx([row["confidence"] for row in rows], rel=1e-4)


def test_predictions_are_those_that_were_scored(classifier):
    rows = hidden(classifier)
    lines = "".join(row["input"] + "\r\n" for row in rows)
    printed = call("predict", classifier, "--json", stdin=f"{lines}\n").stdout
    *said, empty = map(json.loads, printed.splitlines())
    assert [each["prediction"] for each in said] == [row["after"] for row in rows]
    assert [x["confidence"] for x in said] == pytest.approx(
        [r["confidence"] for r in rows], abs=1e-3
    )
    assert empty == {"prediction": "", "confidence": None}


def test_a_table_keeps_its_rows_and_columns_and_its_text_stays_text(classifier, tmp_path):
    formula = next(row["input"] for row in hidden(classifier) if row["after"] == SAID[2])
    given = [*ROWS, ["9", formula, "-", "", ""]]
    data = write_csv(tmp_path / "in.csv", given)
    header, *rows = csv.reader(io.StringIO(call("predict", classifier, data).stdout))
    assert header == HEADER and [row[5] for row in rows] == [SAID[0], "", "'=no"]
    assert [row[2:4] for row in rows] == [["'=1+1", "-5"], ["'@x", "a\x01\nb"], ["-", ""]]

    sheet = openpyxl.load_workbook(predict(classifier, data, tmp_path / "out.xlsx")).active
    assert [cell.value for cell in sheet[2]][:6] == [*given[1], SAID[0]]
    assert [cell.data_type for cell in sheet[2]] == [*"ssssss", "n"] and sheet[
        "F4"
    ].data_type == "s"

    listed = json.loads(predict(classifier, data, tmp_path / "out.json").read_bytes())
    assert pq.read_table(predict(classifier, data, tmp_path / "out.parquet")).to_pylist() == listed
    assert [list(each.values())[:6] for each in listed] == [
        [*row, said] for row, said in zip(given[1:], SAID, strict=True)
    ]


def test_cells_keep_their_types(classifier, tmp_path):
    cells = {"text": ["app app", None], "n": pa.array([None, 7], pa.int8()), "tags": [["a"], []]}
    table = pa.table(cells | {"day": [datetime.date(2026, 5, 1), None]})
    pq.write_table(table, data := tmp_path / "in.parquet")
    assert (
        pq.read_table(predict(classifier, data, tmp_path / "o.parquet")).select(range(4)) == table
    )
    sheet = openpyxl.load_workbook(book := predict(classifier, data, tmp_path / "o.xlsx")).active
    assert (sheet["B3"].value, sheet["D2"].value) == (7, datetime.datetime(2026, 5, 1))
    assert json.loads(predict(classifier, book, tmp_path / "o.json").read_bytes())[1]["n"] == 7

    rows = [{"text": "app app", "n": 1.5}, {"text": "app", "x": {"y": [2]}}, {"n": None}]
    (data := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    found = map(json.loads, call("predict", classifier, data, "--json").stdout.splitlines())
    assert [dict(list(each.items())[:-2]) for each in found] == rows


def test_several_inputs_may_have_other_names(writer, tmp_path):
    data = write_csv(tmp_path / "in.csv", [("b", "a"), ("bill", "2 2 2")])
    assert ",the bill," in call("predict", writer, data, "--input", "a", "--input", "b").stdout
    assert "one --input for each" in call("predict", writer, data, "--input", "a", code=2).stderr
    assert call("predict", writer, stdin="2 2 2\tapp\n").stdout.startswith("the app\t0.")
    with pytest.raises(ConfigError, match="reads 2 input"):
        list(aitai_table.load_model(writer).predict(["one text"]))


def test_no_output_replaces_an_input_and_a_fault_loses_nothing(classifier, tmp_path):
    data = write_csv(tmp_path / "in.csv", ROWS[:2])
    out = write_csv(tmp_path / "out.csv", [["mine"]])
    (link := tmp_path / "link.csv").symlink_to(data)
    (run := tmp_path / "run").mkdir()
    for name in ("run.sqlite", "log.jsonl", "mine.jsonl"):
        (run / name).touch()
    predict(classifier, data, run / "mine.jsonl")
    owned = call("predict", classifier, data, "--out", run / "log.jsonl", code=2)
    assert "is part of the run" in owned.stderr
    for refused in (data, link, classifier / "model.json", tmp_path / "out.doc", tmp_path):
        assert "--out" in call("predict", classifier, data, "--out", refused, code=2).stderr
    write_csv(data, [*ROWS[:2], [*"abcdef"]])
    assert "has 6 fields" in call("predict", classifier, data, "--out", out, code=2).stderr
    assert out.read_text() == "mine\n" and len(list(tmp_path.iterdir())) == 4


@contextlib.contextmanager
def full_disk(room):
    """No file can grow beyond `room` bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize(
    ("command", "room"), [("export", 3000), ("o.csv", 10), ("o.xlsx", 2000), ("o.xlsx", 20_000)]
)
def test_a_full_disk_is_named_and_leaves_nothing_behind(
    classifier, tmp_path, monkeypatch, command, room
):
    data = write_csv(tmp_path / "in.csv", [("text",), ("&" * (room // 4),)])
    words = ["export", classifier] if command == "export" else ["predict", classifier, data]
    monkeypatch.setattr(sys, "unraisablehook", (late := []).append)
    with full_disk(room):
        said = call(*words, "--out", tmp_path / command, code=1).stderr.split("Error: ")[-1]
        gc.collect(1)
    assert "space" in said and not late and list(tmp_path.iterdir()) == [data]


def test_a_workbook_whose_sheet_lost_its_end_is_not_written(classifier, tmp_path):
    data = write_csv(tmp_path / "in.csv", [("text",), ("&" * 3000,)])
    size = (
        zipfile.ZipFile(predict(classifier, data, tmp_path / "o.xlsx"))
        .getinfo("xl/worksheets/sheet1.xml")
        .file_size
    )
    with full_disk(size - 5):
        said = call("predict", classifier, data, "--out", tmp_path / "cut.xlsx", code=1).stderr
    assert "space" in said and not (tmp_path / "cut.xlsx").exists()


@pytest.mark.parametrize("name", ["model.json", "head.safetensors", "adapter/adapter_config.json"])
def test_a_damaged_file_is_named(classifier, tmp_path, name):
    (shutil.copytree(classifier, tmp_path / "model") / name).write_text("{}")
    code = 1 if "adapter" in name else 2
    assert (
        name in call("predict", tmp_path / "model", stdin="a\n", code=code).stderr.split("\n")[-2]
    )


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_memory_does_not_grow_with_the_table(classifier, tmp_path, monkeypatch, suffix):
    def peak(count):
        texts = (f"{n} {'long ' * 40}" for n in range(count))
        lines = ["text", *texts] if suffix == ".csv" else [json.dumps({"text": t}) for t in texts]
        (data := tmp_path / f"in{suffix}").write_text("\n".join(lines))
        tracemalloc.start()
        try:
            predict(classifier, data, tmp_path / f"out{suffix}")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(Classifier, "predict", lambda _, texts: [("a", 1.0)] * len(texts))
    monkeypatch.setattr("aitai_table.reading.encoding.MAX_BYTES", 1000)
    monkeypatch.setattr("aitai_table.reading.encoding.PIECE", 1000)
    monkeypatch.setattr("aitai_table.reading.columns.SECTION_ROWS", 50)
    monkeypatch.setattr("aitai_table.reading.objects.SECTION_ROWS", 50)
    # The first call also fills caches.
    peak(10)
    assert peak(6000) < peak(600) + 200_000


def test_python_predicts_from_a_stream_that_never_ends(classifier):
    said = aitai_table.load_model(str(classifier)).predict(
        itertools.cycle(["app app", "bill bill"])
    )
    assert {each.prediction for each in itertools.islice(said, 600)} == {"CRD", LABELS["bill"]}


def test_a_model_of_the_first_release_answers_as_its_own_program_does(
    writer, tiny_model, tmp_path, capsys
):
    shutil.copytree(writer / "adapter", tmp_path / "adapter")
    code = Path(__file__).with_name("predict-7d4c820.txt").read_text()
    (tmp_path / "predict.py").write_text(code.replace("'MODEL'", repr(tiny_model)))
    texts = [
        f"title: {n} {n} {n}\nbody: {word} is cut" for n in range(3) for word in ("app", "bil")
    ]
    said = [each.prediction for each in aitai_table.load_model(tmp_path).predict(texts)]
    assert said == [each or "" for each in map(snippet(tmp_path), texts)] and "An App" in said


def merged(model, out):
    call("export", model, "--out", out)
    [program] = re.findall(r"```python\n(.*?)```", (out / "README.md").read_text(), re.DOTALL)
    classes = transformers.AutoModelForCausalLM, transformers.AutoTokenizer
    return program, *(each.from_pretrained(out) for each in classes)


@pytest.mark.parametrize("architecture", ["llama", "qwen3"])
def test_a_merged_classifier_gives_the_same_answers_and_odds_in_plain_transformers(
    classifier, tiny_models, tmp_path, architecture
):
    if architecture == "qwen3":
        # Labels that are tokens already, and that texts end with.
        rows = [(f"{n} {text}", str(n % 4)) for n, (text, _) in enumerate(tickets(40))]
        data = write_csv(tmp_path / "t.csv", [("text", "queue"), *rows])
        train(data, classifier := tmp_path / "model", tiny_models[architecture], "--steps", 9)
    program, network, tokenizer = merged(classifier, tmp_path / "merged")
    texts = [*(row["input"] for row in hidden(classifier)[:8]), "CRD 好 the a1", "is my bill app"]
    for text, said in zip(texts, aitai_table.load_model(classifier).predict(texts), strict=True):
        given = tokenizer.apply_chat_template(
            [{"role": "user", "content": text}], return_tensors="pt"
        )
        reply = network.generate(**given, max_new_tokens=9)[0, given.input_ids.shape[1] :]
        assert tokenizer.decode(reply, skip_special_tokens=True) == said.prediction
        probability = network(**given).logits[0, -1].softmax(0).max().item()
        assert probability == pytest.approx(said.confidence, abs=2e-3)
    # llama.cpp adds up the last layer's values in half precision.
    last, sums = network.model.layers[-1].self_attn, []
    last.v_proj.register_forward_hook(lambda *call: sums.append(call[-1].sum(1).half()))
    network(**tokenizer(text * 100, return_tensors="pt"))
    assert sums[0].isfinite().all() and last.o_proj.weight.half().isfinite().all()
    exec(program, names := {"FOLDER": str(tmp_path / "merged"), "TEXT": text})
    assert names["answer"] == said.prediction
