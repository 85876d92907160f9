import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import re
import unicodedata
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from aitai import ConfigError
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table
from table.work import call, hidden

ROWS = [
    ("Où est mon colis, s'il vous plaît?", "007"),
    ('She said "no"; twice\nand left', "NA"),
    ("=1+1", "None"),
    ("a\tb | c", "1.10"),
]
RECORDS = [{"id": i, "text": text, "label": label} for i, (text, label) in enumerate(ROWS)]


def delimited(rows=ROWS, header=("text", "label"), **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows([header, *rows])
    return text.getvalue()


def xlsx(formats=None, merged=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.value == "=1+1"):
            cell.data_type = "s"
        for place, form in (formats or {}).items():
            sheet[place].number_format = form
        for cells in merged:
            sheet.merge_cells(cells)
    book.save(file := io.BytesIO())
    return file.getvalue()


def parquet(**cells):
    pq.write_table(pa.table(cells), file := io.BytesIO())
    return file.getvalue()


def zipped(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def calculated(book, value):
    """The workbook with this value saved for each formula."""
    archive = zipfile.ZipFile(io.BytesIO(book))
    parts = {name: archive.read(name).decode() for name in archive.namelist()}
    return zipped({k: re.sub("<v ?/>|<v></v>", f"<v>{value}</v>", v) for k, v in parts.items()})


def read_examples(path, inputs, target, **options):
    table = read_table(path, Columns(tuple(inputs), target), **options)
    return [(row.input, row.target) for row in table.rows]


@pytest.fixture
def save(tmp_path):
    def save(content, name="table.csv"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.fixture
def load(save):
    """Gives the text and the label of each row."""
    return lambda *file, **options: read_examples(save(*file), ["text"], "label", **options)


def labels(rows):
    return sorted({label for _, label in rows})


def dry_run(path, *flags):
    return call("train", path, "--target", "label", "--dry-run", "--json", *flags)


def skipped(path):
    return json.loads(dry_run(path, "--input", "text").stdout)["skipped"]


def streamed(model, path):
    """The rows that `aitai predict` reads."""
    printed = call("predict", model, path, "--input", "text", "--json").stdout
    return [dict(list(json.loads(line).items())[:-2]) for line in printed.splitlines()]


COLUMNS = {key: [each[key] for each in RECORDS] for key in RECORDS[0]}
ROW_TYPES = {"text": "string", "label": "string"}
SAVED = {
    "clean.csv": delimited(),
    "bom.csv": codecs.BOM_UTF8 + delimited().encode(),
    "utf-16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf-16-unmarked.csv": delimited().encode("utf-16-be"),
    "utf-32.csv": delimited().encode("utf-32"),
    "windows.csv": delimited(delimiter=";").replace("\n", "\r\n").encode("cp1252"),
    "utf-16-le-unmarked.csv": delimited().encode("utf-16-le"),
    "old-mac.csv": delimited().replace("\n", "\r"),
    "decomposed.csv": delimited().replace("ù", "u\u0300"),
    "sep-line.csv": "sep=;\n" + delimited(delimiter=";"),
    "pipes.csv": delimited(delimiter="|"),
    "tabs.tsv": delimited(delimiter="\t"),
    "all-quoted.csv": delimited(quoting=csv.QUOTE_ALL),
    "spaced.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "titles.csv": '"Export of 5 May\nlabel,count\n\n' + delimited(),
    "empty-rows.csv": delimited([(), ROWS[0], ("", " "), *ROWS[1:], ()]),
    "headers.csv": delimited(header=(" TEXT\xa0", "Label ")),
    "trailing-commas.csv": delimited([(*row, "", "") for row in ROWS]),
    "padded.csv": delimited([(text + "\0", label) for text, label in ROWS]),
    "reordered.csv": delimited([(b, 1, a) for a, b in ROWS], header=("label", "", "text")),
    "joined.csv": delimited(ROWS[:2]) + "\ufeff" + delimited(ROWS[2:]),
    "one-trailing-comma.csv": delimited([(*ROWS[0], ""), *ROWS[1:]]),
    "space-after-quote.csv": delimited(quoting=csv.QUOTE_ALL).replace('","', '" ,"'),
    "joined-swapped.csv": delimited(ROWS[:2])
    + delimited([(7, b, a) for a, b in ROWS[2:]], header=("id", "Label", "text")),
    "row-names.tsv": delimited([(f"r{i}", *row) for i, row in enumerate(ROWS)], delimiter="\t"),
    "row-numbers.csv": delimited([(i, *row) for i, row in enumerate(ROWS)]),
    "to-the-last-row.csv": delimited() + ",\n" * 2**20,
    "table.csv.gz": gzip.compress(delimited().encode()),
    "table.csv.bz2": bz2.compress(delimited().encode()),
    "table.json.xz": lzma.compress(json.dumps(RECORDS).encode()),
    "table.zip": zipped({"data/t.csv": delimited(), "__MACOSX/data/._t.csv": "\0"}),
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "pasted.json": "```json\n// Four rows.\n" + json.dumps(RECORDS)[:-2] + ",},]\n```\n",
    "lines.txt": "\n".join(map(json.dumps, RECORDS)),
    "number.json": json.dumps(RECORDS, indent=2).replace('"1.10"', "1.10"),
    "wrapped.json": json.dumps({"authors": [{"name": "x"}], "data": RECORDS}),
    "nested.json": json.dumps({"types": ROW_TYPES, "reply": {"items": [{"text": ""}, *RECORDS]}}),
    "pages.json": json.dumps([{"items": RECORDS[:1]}, {"items": RECORDS[1:]}]),
    "each-wrapped.json": json.dumps([{"id": 1, "data": each} for each in RECORDS]),
    "cells.json": json.dumps({"values": [["text", "label"], *ROWS]}),
    "pairs.json": json.dumps(ROWS),
    "pairs.jsonl": "\n".join(map(json.dumps, ROWS)),
    "lists-of-one.jsonl": "\n".join(json.dumps({"text": a, "label": [b]}) for a, b in ROWS),
    "lists.json": json.dumps(COLUMNS),
    "columns.json": json.dumps({key: dict(enumerate(each)) for key, each in COLUMNS.items()}),
    "index.json": json.dumps(dict(enumerate(RECORDS))),
    "split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
    "table.parquet": parquet(**COLUMNS),
    "book.xlsx": xlsx(Notes=[["About"]], Data=[["Title"], [], ["Text", "label "], *ROWS]),
    "far-cell.xlsx": xlsx({"A1048576": "0.0"}, Data=[["text", "label"], *ROWS]),
    "joined.xlsx": xlsx(Data=[["text", "label"], *ROWS[:3], ["label", "text"], ROWS[3][::-1]]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(load, name):
    assert load(SAVED[name], name) == ROWS


@pytest.mark.parametrize("name", [each for each in SAVED if not re.match("joined|to-|far", each)])
def test_a_table_streams_the_same_in_short_pieces(classifier, save, monkeypatch, name):
    monkeypatch.setattr("aitai_table.reading.columns.SECTION_ROWS", 2)
    monkeypatch.setattr("aitai_table.reading.objects.SECTION_ROWS", 2)
    rows = streamed(classifier, save(SAVED[name], name))
    cells = [cell or "" for row in rows for key, cell in row.items() if "text" in key.lower()]
    texts = (
        unicodedata.normalize("NFC", each).strip("\0 ").replace("\r\n", "\n") for each in cells
    )
    assert [each.replace("\r", "\n") for each in texts if each] == [text for text, _ in ROWS]


def test_one_column_needs_no_quotes_and_its_name_may_be_a_cell(classifier, save):
    one = streamed(classifier, save('text\nwell, then\n"a, b"\ntext\n'))
    assert one == [{"text": "well, then"}, {"text": "a, b"}, {"text": "text"}]
    two = streamed(classifier, save("kind,text\ntext,a\nchat,b\n"))
    assert [row["text"] for row in two] == ["a", "b"]


@pytest.mark.parametrize("name", ["utf-8", "cp1252"])
def test_the_encoding_is_found_wherever_its_first_sign_is(load, name):
    rows = [("plain words " * 30_000 + "end", "a"), ("Le colis est déjà arrivé", "b")]
    assert load(delimited(rows).encode(name)) == rows


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cp1250", "Gdzie są moje łyżwy? Czekam już dwa tygodnie"),
        ("cp1251", "Где моя посылка? Я жду уже две недели"),
        ("cp1253", "Πού είναι το δέμα μου; Περιμένω δύο εβδομάδες"),
        ("gbk", "我的包裹在哪里。我已经等了两个星期"),
    ],
)
def test_what_a_spreadsheet_saves_in_another_country_is_read(load, name, text):
    assert load(delimited([(text, "a")]).encode(name)) == [(text, "a")]


@pytest.mark.parametrize(
    "content",
    ['text\na\n\nTEXT\n""\nb\n', xlsx(Data=[["text"], ["a"], [], ["TEXT"], [], ["b"]])],
    ids=["csv", "xlsx"],
)
def test_an_empty_row_gets_a_row_so_that_the_others_line_up(classifier, save, content):
    assert [row["text"] for row in streamed(classifier, save(content))] == [
        "a",
        "",
        "TEXT",
        "",
        "b",
    ]


def say(role, content):
    return {"role": role, "content": content}


def lines_of(rows):
    return "\n".join(map(json.dumps, rows))


MESSAGES = [[say("system", "Sort it."), say("user", a), say("assistant", b)] for a, b in ROWS]
CHATS = {
    "messages.jsonl": lines_of({"messages": each} for each in MESSAGES),
    "messages.json": json.dumps([{"id": 1, "messages": each} for each in MESSAGES]),
    "messages.parquet": parquet(messages=MESSAGES),
    "parts.jsonl": lines_of(
        {"messages": [say("user", [{"type": "text", "text": a}]), say("assistant", b)]}
        for a, b in ROWS
    ),
    "sharegpt.jsonl": lines_of(
        {"conversations": [{"from": "human", "value": a}, {"from": "gpt", "value": b}]}
        for a, b in ROWS
    ),
    "texts.jsonl": lines_of({"prompt": a, "completion": f" {b}"} for a, b in ROWS),
    "lists.jsonl": lines_of({"prompt": each[:2], "completion": each[2:]} for each in MESSAGES),
    "texts.csv": delimited(header=("prompt", "completion")),
}


@pytest.mark.parametrize("name", CHATS)
def test_chats_are_read_with_no_column_named(save, name):
    path = save(CHATS[name], name)
    assert read_examples(path, ["prompt"], "completion") == ROWS
    assert json.loads(call("train", path, "--dry-run", "--json").stdout)["labels"] == labels(ROWS)


def test_a_chat_keeps_its_earlier_turns_and_a_system_prompt_that_varies(save, tiny_model, tmp_path):
    turns = [say("user", "Hi"), say("assistant", "Yes?"), say("user", "Sort it")]
    chats = ([say("system", f"Desk {n}"), *turns, say("assistant", "ab"[n % 2])] for n in range(12))
    path, out = save(lines_of({"messages": each} for each in chats), "t.jsonl"), tmp_path / "out"
    call("train", path, "--model", tiny_model, "--steps", 1, "--out", out)
    wanted = r"system: Desk \d+\nprompt: user: Hi\nassistant: Yes\?\nuser: Sort it"
    assert re.fullmatch(wanted, hidden(out)[0]["input"])
    first, *others = map(json.loads, call("predict", out, path, "--json").stdout.splitlines())
    assert (list(first), len(others)) == (["messages", "prediction", "confidence"], 11)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "Name its columns with --input and --target. Only chats need neither. It has: text"),
        ("--input text", "Give both"),
        ("--input text --target label --target text", "--target is given 2 times"),
        ("--input text --target label --test a --test b", "--test is given 2 times"),
    ],
)
def test_columns_that_are_named_too_little_or_too_often_are_refused(save, flags, cause):
    assert cause in call("train", save(delimited()), *flags.split(), code=2).stderr


def test_a_rare_typo_in_a_label_is_read_as_the_label_that_was_meant(save):
    targets = ["spam", "mW", "Polish", "polish"] * 4 + ["SPAM", "spam.", "\uff53pam", "MW"]
    done = dry_run(save(delimited(enumerate(targets))), "--input", "text")
    assert json.loads(done.stdout)["labels"] == ["MW", "Polish", "mW", "polish", "spam"]
    assert "Read 'SPAM' as 'spam', " in done.stderr


def test_the_order_of_a_list_of_labels_does_not_matter_if_each_stands_alone(save):
    targets = ["a", "b", "a, b", "a, b", "b, a", "b; a", "Lee, Kim", "Kim, Lee"] * 3
    path = save(delimited(enumerate(targets)))
    done = dry_run(path, "--input", "text", "--test", save("text,label\nnew,b|a\n", "test.csv"))
    assert json.loads(done.stdout)["labels"] == ["Kim, Lee", "Lee, Kim", "a", "a, b", "b"]
    assert "no training row has" not in done.stderr
    as_text = dry_run(path, "--input", "text", "--answers", "text")
    assert json.loads(as_text.stdout)["labels"] == sorted(set(targets))


@pytest.mark.parametrize(
    ("targets", "code"),
    [
        ([f"{n / 10}" for n in range(10, 51)], 2),
        ([f"{n},50 €" for n in range(11)], 2),
        (range(18, 80), 2),
        ([n / 2 for n in range(1, 11)], 0),
        (range(77), 0),
        ([200, 301, 404, 500], 0),
        ([f"{n:03}" for n in range(5, 99)], 0),
    ],
    ids=["ratings", "prices", "ages", "stars", "classes", "statuses", "codes"],
)
def test_quantities_are_refused_unless_the_user_says_what_they_are(save, targets, code):
    path = save(delimited(("x" * n + "x", each) for n, each in enumerate([*targets] * 3)))
    command = "train", path, "--input", "text", "--target", "label", "--dry-run"
    assert ("look like quantities" in call(*command, code=code).stderr) == bool(code)
    call(*command, "--answers", "labels")


def test_several_inputs_are_named_and_each_is_cut_by_itself(save, tiny_model, tmp_path):
    path = save("body,label,Title\nfar too long,x,Hello\nshort,y,\n,z,\n")
    found = read_examples(path, ["title", "body"], "label")
    assert found == [("title: Hello\nbody: far too long", "x"), ("body: short", "y")]
    flags = "--input", "title", "--input", "body", "--cut", 7
    done = dry_run(path, *flags)
    assert "Cut 1 input to 7" in done.stderr and json.loads(done.stdout)["skipped"] == {
        "no input": 1
    }
    data = save("body,label,Title\n" + "".join(f"{n},{n % 2},\n" for n in range(20)), "more.csv")
    more = "--test", path, "--model", tiny_model, "--steps", 1, "--out", tmp_path / "out"
    call("train", data, "--target", "label", *flags, *more)
    assert hidden(tmp_path / "out")[0]["input"] == "title: Hello\nbody: far too"


@pytest.mark.parametrize(
    ("cells", "texts"),
    [
        (pa.array([1.0, float("nan"), 0.1], pa.float32()), ["0.1", "1"]),
        (pa.array(["b", None, "a"]).dictionary_encode(), ["a", "b"]),
        ([["a"], [], ["b"]], ["a", "b"]),
        ([True, None, False], ["false", "true"]),
    ],
)
def test_parquet_values_are_read_as_text(load, cells, texts):
    assert labels(load(parquet(text=list("abc"), label=cells), "t.parquet")) == texts


def test_cells_read_as_excel_shows_them(load, tmp_path):
    rows = [["text", "label"], ["a", 7], ["b", 1.1], ["c", 3.0], ["d", True], ["e", "#N/A"]]
    table = load(xlsx({"B2": "000", "B3": "0.00"}, Data=[*rows, ["f_x000D_\ng", 0]]), "t.xlsx")
    assert table == [("a", "007"), ("b", "1.10"), ("c", "3"), ("d", "TRUE"), ("f\ng", "0")]
    assert skipped(tmp_path / "t.xlsx") == {"no target": 1}


def test_a_number_format_never_rounds_labels_together(load):
    book = xlsx({"B2": "0", "B3": "0"}, Data=[["text", "label"], ["a", 1.6], ["b", 2.4]])
    assert labels(load(book, "t.xlsx")) == ["1.6", "2.4"]


def test_a_merged_cell_holds_for_each_of_its_rows_but_not_across(load):
    rows = [["text", "label"], ["a", "x"], ["b"], ["c"], ["Part two"], ["d", "y"], ["e"]]
    table = load(xlsx(merged=["B2:B3", "A5:B5", "B6:B7"], Data=rows), "t.xlsx")
    assert table == [("a", "x"), ("b", "x"), ("d", "y"), ("e", "y")]


FORMULAS = xlsx(Data=[["text", "label"], ["a", "=LEN(A2)"], ["b", "=LEN(A3)"]])


def test_a_formula_is_read_as_its_saved_value(load):
    assert load(calculated(FORMULAS, 1), "t.xlsx") == [("a", "1"), ("b", "1")]
    elsewhere = xlsx(Data=[["text", "label", "size"], ["a", "x", "=LEN(A2)"]])
    assert load(elsewhere, "t.xlsx") == [("a", "x")]


def test_a_whole_number_is_one_label_with_or_without_its_decimal_point(load):
    table = load(delimited([("a", "2"), ("b", "2.0"), ("c", "2.10"), ("d", "2.1"), ("e", "3.0")]))
    assert [label for _, label in table] == ["2", "2", "2.10", "2.1", "3.0"]


def test_quotes_are_text_in_a_tsv_that_has_no_quoting(load):
    rows = [('"Hi" she said', "a"), ('"unclosed', "b"), ('a 5"', "c")]
    assert load("text\tlabel\n" + "\n".join(map("\t".join, rows))) == rows


def test_skipped_rows_are_counted_by_reason(load, save):
    counts = skipped(save("text,label\na,x\n,y\nb,\nc\n,\ntext,label\n"))
    assert counts == {"no input": 1, "no target": 2, "empty": 1, "repeated header": 1}
    file = '{"text":"a","label":false}\n{"text":"b","label":NaN}\n{"text":"c"}', "t.jsonl"
    assert (load(*file), skipped(save(*file))) == ([("a", "false")], {"no target": 2})


POLISH = delimited([("Gdzie są łyżwy", "tak")]).encode("cp1250")
LABELLED = "".join(f"row {n},{'xy'[n % 2]},\n" for n in range(6))
TWO_SHEETS = xlsx(A=[["text", "label"], ["a", "x"]], B=[["text", "label"], ["b", "y"]])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "text,label\na,\nb,\n", "'label' is empty in every row"),
        ("t.csv", "text,label\n", "No row has both"),
        ("t.csv", "Title\ntext;labels\na;b", "no column 'label'. Did you mean labels?"),
        ("t.csv", "text,Label,LABEL\na,b,c", "Columns 2 and 3 are both named 'label'"),
        ("t.csv", "Title\ntext,label\na,x\nwell, then,y\n", "Line 4 has 3 fields"),
        ("t.csv", 'text,label\na,x\n"open,y\nb,z\n', "starts on line 3"),
        ("t.csv", f"text,label,note\n{LABELLED}well, then,y,\n", "Line 8 has 4 fields"),
        ("t.csv", "id,label,text,note\n1,x,a,\n1,x,b,\n1,x,well, then,\n", "Line 4 has 5"),
        ("t.csv", "text,label\nwell, then,x\nso, what,y\n", "Line 2 has 3 fields"),
        ("t.tsv", '"text"\t"label"\n"a"b"\t"x"\n', "starts on line 2"),
        ("t.gz", gzip.compress(delimited().encode())[:40], "cannot be unpacked"),
        ("t.zip", zipped({"a.csv": "", "b.csv": ""}), "holds 2 files"),
        ("t.parquet", parquet(**COLUMNS)[:99], "not a readable Parquet file"),
        ("t.parquet", parquet(txt=["a"], label=["x"]), "Did you mean txt?"),
        ("t.parquet", parquet(text=["a"], label=[[1, 2]]), "record 1, 'label' holds several"),
        ("t.xlsx", FORMULAS, "such as that in B2, have no saved values"),
        ("t.xlsx", calculated(FORMULAS, 0), "such as that in B2, have no saved values"),
        ("t.json", json.dumps({"a": {"train": RECORDS}, "test": RECORDS}), "'a.train' and 'test'"),
        ("t.csv", bytes(range(256)), "It is not text"),
        ("t.xls", bytes.fromhex("d0cf11e0") + bytes(99), "Save it as plain xlsx"),
        ("t.xlsx", TWO_SHEETS[:500], "cannot be unpacked"),
        ("t.xlsx", TWO_SHEETS, "A, B have the columns"),
        ("t.jsonl", '{"text":"a","label":"x"}\n{"text":\n', "Line 3 is not valid JSON"),
        ("t.json", '[{"text":"a","label":["x","y"]}]', "record 1, 'label' holds several"),
        ("t.json", '[{"txt":"a","label":"x"}]', "Did you mean txt?"),
        ("t.json", '[["a","x"],["b","y","z"]]', "list 2 has 3 values. Make each [text, label]"),
        ("t.json", '[["text","labels"],["b","y"]]', "Did you mean labels?"),
        ("t.jsonl", CHATS["messages.jsonl"], "leave out --input and --target"),
        ("t.json", "[" * 100_000, "nests too deeply"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_what_is_broken_or_ambiguous_is_refused_with_its_cause(load, name, content, cause):
    with pytest.raises(ConfigError, match=name) as caught:
        load(content, name)
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("cell", "samples"),
    [
        ("½ € ™ ♥♥ … ★".encode(), []),
        ("déjà vu".encode("cp1252"), ["éjà vu,x"]),
        ("Gdzie są łyżwy".encode("cp1250"), ["ą łyżwy,x"]),
        ("été ".encode() + b"\xe9", ["Ã©tÃ© é,x"]),
    ],
)
def test_a_guessed_encoding_is_shown_with_a_sample_of_what_it_gave(load, cell, samples):
    with capture_logs() as logs:
        load(b"text,label\n" + b"plain words,y\n" * 20 + cell + b",x\n")
    assert [each["sample"] for each in logs] == samples


def test_an_option_settles_what_is_ambiguous(load):
    assert load(POLISH, encoding="cp1250") == [("Gdzie są łyżwy", "tak")]
    assert load(delimited().encode("utf-16-le"), encoding="UTF-16LE") == ROWS
    with pytest.raises(ConfigError, match="cannot be read as ascii"):
        load(POLISH, encoding="ascii")
    assert load(TWO_SHEETS, sheet="B") == [("b", "y")]


def test_tables_past_a_limit_are_refused(load, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(100 * 2**20 + 1)
    with pytest.raises(ConfigError, match="limit of 100 MB"):
        read_examples(tmp_path / "huge.csv", ["text"], "label")
    unpacked = sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(TWO_SHEETS)).infolist())
    monkeypatch.setattr("aitai_table.reading.workbook.MAX_UNPACKED_BYTES", unpacked - 1)
    with pytest.raises(ConfigError, match="Unpacked"):
        load(TWO_SHEETS)
    monkeypatch.setattr("aitai_table.reading.files.MAX_BYTES", 1000)
    with pytest.raises(ConfigError, match="over the limit"):
        load(gzip.compress(bytes(1001)))
    monkeypatch.setattr("aitai_table.reading.columns.MAX_ROWS", len(ROWS) - 1)
    with pytest.raises(ConfigError, match="limit of 3 rows"):
        load(delimited())


cells = st.text("ab é,;|\t\n\"'{}", min_size=1, max_size=8).filter(lambda t: t == t.strip())


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=4), by=st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, by):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(delimited(rows, delimiter=by), "utf-8")
    with capture_logs() as logs:
        found = read_examples(path, ["text"], "label")
    # Quoted lines that each hold a tab can also be read as several rows with bare quotes.
    ambiguous = by == "\t" and any("\t" in cell and "\n" in cell for row in rows for cell in row)
    assert found == rows or (ambiguous and logs)


@pytest.mark.parametrize(
    ("name", "lines", "rows", "warning"),
    [
        ("t.tsv", '"a|b\nc"|x', [("a\tb\nc", "x")], None),
        ("t.tsv", '"a|x\nb|y|note\n5"|x', [('"a', "x"), ("b", "y"), ('5"', "x")], "as text"),
        ("t.csv", '"a|x\n5"|y', [("a,x\n5", "y")], "remove the stray quote"),
    ],
)
def test_the_labels_tell_a_quoted_line_break_from_stray_quotes(load, name, lines, rows, warning):
    text = f"text|label|note\n{lines}\n{LABELLED.replace(',', '|')}"
    with capture_logs() as logs:
        table = load(text.replace("|", "," if name == "t.csv" else "\t"), name)
    assert table[:-6] == rows
    assert [warning in each["event"] for each in logs] == [True] * bool(warning)
