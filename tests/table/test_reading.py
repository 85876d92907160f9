import codecs
import csv
import io
import json
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from structlog.testing import capture_logs

from aitai import ConfigError
from aitai_table.reading import read, workbook
from aitai_table.reading.columns import Columns
from aitai_table.reading.read import read_table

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


def xlsx(formats=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet for cell in row if cell.data_type == "f"):
            cell.data_type = "s"
        for place, form in (formats or {}).items():
            sheet[place].number_format = form
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(content, name="table.csv", **options):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(data)
        return read_table(tmp_path / name, Columns("text", "label"), **options)

    return load


def pairs(table):
    return [(row.input, row.target) for row in table.rows]


COLUMNS = {key: [each[key] for each in RECORDS] for key in RECORDS[0]}
SAVED = {
    "clean.csv": delimited(),
    "bom.csv": codecs.BOM_UTF8 + delimited().encode(),
    "utf-16.txt": delimited(delimiter="\t").encode("utf-16"),
    "utf-16-unmarked.csv": delimited().encode("utf-16-be"),
    "utf-32.csv": delimited().encode("utf-32"),
    "windows.csv": delimited(delimiter=";").replace("\n", "\r\n").encode("cp1252"),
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
    "lines.jsonl": "\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)),
    "lines.txt": "\n".join(map(json.dumps, RECORDS)),
    "number.json": json.dumps(RECORDS, indent=2).replace('"1.10"', "1.10"),
    "wrapped.json": json.dumps({"authors": [{"name": "x"}], "data": RECORDS}),
    "lists.json": json.dumps(COLUMNS),
    "columns.json": json.dumps({key: dict(enumerate(each)) for key, each in COLUMNS.items()}),
    "index.json": json.dumps(dict(enumerate(RECORDS))),
    "split.json": json.dumps({"columns": ["text", "label"], "data": ROWS}),
    "book.xlsx": xlsx(Notes=[["About"]], Data=[["Title"], [], ["Text", "label "], *ROWS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(load, name):
    assert pairs(load(SAVED[name], name)) == ROWS


def test_cells_read_as_excel_shows_them(load):
    rows = [["text", "label"], ["a", 7], ["b", 1.1], ["c", 3.0], ["d", True], ["e", "#N/A"]]
    table = load(xlsx({"B2": "000", "B3": "0.00"}, Data=[*rows, ["f_x000D_\ng", 0]]), "t.xlsx")
    assert pairs(table) == [("a", "007"), ("b", "1.10"), ("c", "3"), ("d", "TRUE"), ("f\ng", "0")]
    assert table.skipped == {"no target": 1}


def test_quotes_are_text_in_a_tsv_that_has_no_quoting(load):
    rows = [('"Hi" she said', "a"), ('"unclosed', "b"), ('a 5"', "c")]
    assert pairs(load("text\tlabel\n" + "\n".join(map("\t".join, rows)))) == rows


def test_skipped_rows_are_counted_by_reason(load):
    table = load("text,label\na,x\n,y\nb,\nc\n,\ntext,label\n")
    assert table.skipped == {"no input": 1, "no target": 2, "empty": 1, "repeated header": 1}
    lines = '{"text":"a","label":false}\n{"text":"b","label":NaN}\n{"text":"c"}'
    table = load(lines, "t.jsonl")
    assert (pairs(table), table.skipped) == ([("a", "false")], {"no target": 2})


RUSSIAN = delimited([("Где моя посылка", "да")] * 9).encode("cp1251")
TWO_SHEETS = xlsx(A=[["text", "label"], ["a", "x"]], B=[["text", "label"], ["b", "y"]])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "text,label\n", "No row has both"),
        ("t.csv", "Title\ntext;labels\na;b", "no column 'label'. Did you mean labels?"),
        ("t.csv", "text,Label,LABEL\na,b,c", "Columns 2 and 3 are both named 'label'"),
        ("t.csv", "Title\ntext,label\na,x\nwell, then,y\n", "Line 4 has 3 fields"),
        ("t.csv", 'text,label\na,x\n"open,y\nb,z\n', "starts on line 3"),
        ("t.csv", RUSSIAN, "--encoding"),
        ("t.csv", bytes(range(256)), "neither Unicode nor"),
        ("t.xls", read.OLD_OFFICE + bytes(99), "Save it as plain xlsx"),
        ("t.xlsx", TWO_SHEETS[:500], "not a readable xlsx"),
        ("t.xlsx", TWO_SHEETS, "A, B have both columns"),
        ("t.jsonl", '{"text":"a","label":"x"}\n{"text":\n', "Line 3 is not valid JSON"),
        ("t.json", '[{"text":"a","label":["x"]}]', "record 1, 'label' is a list"),
        ("t.json", '[{"txt":"a","label":"x"}]', "Did you mean txt?"),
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
        ("łąka".encode("cp1250"), ["³¹ka,x"]),
        ("été ".encode() + b"\xe9", ["Ã©tÃ© é,x"]),
    ],
)
def test_a_guessed_encoding_is_shown_with_a_sample_of_what_it_gave(load, cell, samples):
    with capture_logs() as logs:
        load(b"text,label\n" + b"plain words,y\n" * 20 + cell + b",x\n")
    assert [each["sample"] for each in logs] == samples


def test_an_option_settles_what_is_ambiguous(load):
    assert pairs(load(RUSSIAN, encoding="cp1251")) == [("Где моя посылка", "да")] * 9
    with pytest.raises(ConfigError, match="cannot be read as ascii"):
        load(RUSSIAN, encoding="ascii")
    assert pairs(load(TWO_SHEETS, sheet="B")) == [("b", "y")]


def test_tables_past_a_limit_are_refused(load, tmp_path, monkeypatch):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(read.MAX_BYTES + 1)
    with pytest.raises(ConfigError, match="limit of 100 MB"):
        read_table(tmp_path / "huge.csv", Columns("text", "label"))
    unpacked = sum(each.file_size for each in zipfile.ZipFile(io.BytesIO(TWO_SHEETS)).infolist())
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", unpacked - 1)
    with pytest.raises(ConfigError, match="Unpacked"):
        load(TWO_SHEETS)
    monkeypatch.setattr(read, "MAX_ROWS", len(ROWS) - 1)
    with pytest.raises(ConfigError, match="limit of 3 rows"):
        load(delimited())


cells = st.text("ab é,;|\t\n\"'{}", min_size=1, max_size=8).filter(lambda t: t == t.strip())


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(rows=st.lists(st.tuples(cells, cells), min_size=1, max_size=4), by=st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, by):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    path.write_text(delimited(rows, delimiter=by), "utf-8")
    with capture_logs() as logs:
        found = pairs(read_table(path, Columns("text", "label")))
    # A quoted tab with a line break after it can also be read as two rows with bare quotes.
    ambiguous = by == "\t" and any("\t" in cell and "\n" in cell for row in rows for cell in row)
    assert found == rows or (ambiguous and logs)


@pytest.mark.parametrize(("last", "warnings"), [('c"\td', 1), ("c\td", 0)])
def test_a_tsv_that_reads_both_with_and_without_quoting_gets_a_warning(tmp_path, last, warnings):
    (path := tmp_path / "both.tsv").write_text(f'text\tlabel\n"a\tb\n{last}\n')
    with capture_logs() as logs:
        assert pairs(read_table(path, Columns("text", "label")))[0] == ('"a', "b")
    assert ["save the table as CSV" in each["event"] for each in logs] == [True] * warnings
