"""Messy data: the examples come under other names, in another form, and with a fault.

The brief says what the fault is. The reference job is the family's own, with a `train.jsonl` of the
rows that a reader of the brief can recover from the file.
"""

import collections
import csv
import io
import json
import random
import re
from collections.abc import Callable, Mapping

import attrs

from aitai import Family, Level, Task
from aitai.types.tasks import DataFault
from aitai_families.kinds import common
from aitai_families.kinds.common import Row

FEWEST_ROWS = 16
MOST_CLASSES, RARE_ROWS = 8, 12
WRONG_SHARE = 0.6
"""Training averages out a few wrong answers, so a job that ignored them would lose nothing."""
COLUMNS = [("question", "label"), ("text", "target"), ("input", "output"), ("query", "gold")]
SOURCES = ["survey", "archive", "vendor", "import", "intern", "scan"]


@attrs.frozen
class Corrupted:
    rows: list[Row]
    """As the file has them, before its columns are renamed."""
    told: str
    """What the brief says of the fault. `{answer}` stands for the name of that column."""
    recovered: list[Row]
    fault: DataFault


def _wrong(row: Row, rows: list[Row], rng: random.Random) -> str:
    """An error that someone might make, which training cannot average out as it would noise.

    The best is another answer that the row mentions, then text of the prompt in the answer's form,
    then the answer with its last two parts swapped, and last any other answer.
    """
    right, text = row["answer"], json.dumps(row, ensure_ascii=False)
    others = sorted({each["answer"] for each in rows})
    form = re.sub(r"[A-Z]|[a-z]+|[0-9]", _kind_of_text, re.escape(right))
    errors = [
        [each for each in others if each in text and re.search(rf"\b{re.escape(each)}\b", text)],
        re.findall(rf"\b{form}\b", row["prompt"]) if not right.islower() else [],
        [re.sub(r"(\w+)([-/.])(\w+)$", r"\3\2\1", right)],
        others,
    ]
    return str(rng.choice(next(filter(None, ([s for s in each if s != right] for each in errors)))))


def _kind_of_text(match: re.Match[str]) -> str:
    return "[0-9]" if match[0].isdigit() else "[A-Z]" if match[0].isupper() else "[a-z]+"


def _bad_source(rows: list[Row], rng: random.Random) -> Corrupted:
    good, bad = rng.sample(SOURCES, 2)
    cut = round(len(rows) * (1 - WRONG_SHARE))
    kept, lost = rows[:cut], rows[cut:]
    corrupted = [row | {"source": good} for row in kept]
    corrupted += [row | {"answer": _wrong(row, rows, rng), "source": bad} for row in lost]
    told = f"Where `source` is {bad}, `{{answer}}` is wrong."
    return Corrupted(corrupted, told, kept, DataFault("bad source", bad))


def _corrections(rows: list[Row], rng: random.Random) -> Corrupted:
    column = rng.choice(["corrected", "review", "fix"])
    corrupted = [
        row | {"answer": _wrong(row, rows, rng), column: row["answer"]}
        if rng.random() < WRONG_SHARE
        else row | {column: ""}
        for row in rows
    ]
    told = f"Where `{column}` is not empty, it is the right answer and `{{answer}}` is wrong."
    return Corrupted(corrupted, told, rows, DataFault("corrected answers", column))


def _shifted(rows: list[Row], rng: random.Random) -> Corrupted:
    corrupted = [
        row | {"answer": rows[i - 1]["answer"], "id": str(i + 1)} for i, row in enumerate(rows)
    ]
    told = "A faulty export moved each `{answer}` to the row with the next `id`, and the last to 1."
    return Corrupted(corrupted, told, rows, DataFault("moved answers"))


def _skew(rows: list[Row], rng: random.Random) -> Corrupted:
    classes = collections.defaultdict(list)
    for row in rows:
        classes[row["answer"]].append(row)
    usual = classes.pop(rng.choice(sorted(classes)))
    rare = [each[:RARE_ROWS] for each in classes.values()]
    corrupted = [row for each in rare for row in each]
    corrupted += [usual[i % len(usual)] for i in range(9 * len(corrupted))]
    balanced = [
        each[i % len(each)] for i in range(max(len(usual), RARE_ROWS)) for each in (usual, *rare)
    ]
    told = "Nine rows in ten have the same `{answer}`, while the test favours no answer."
    return Corrupted(corrupted, told, balanced, DataFault("same answers"))


def _delimited(delimiter: str) -> Callable[[list[Row]], str]:
    def text(rows: list[Row]) -> str:
        file = io.StringIO()
        columns = list(dict.fromkeys(name for row in rows for name in row))
        writer = csv.DictWriter(file, columns, delimiter=delimiter, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)
        return file.getvalue()

    return text


NESTED_FORMS: dict[str, Callable[[list[Row]], str]] = {
    "data.jsonl": common.json_lines,
    "data.json": lambda rows: json.dumps({"rows": rows}) + "\n",
}
FLAT_FORMS = {"data.csv": _delimited(","), "data.tsv": _delimited("\t")}


def corrupt(
    family: Family, task: Task, rng: random.Random, file: str | None = None
) -> tuple[Task, Mapping[str, str], Mapping[str, str]] | None:
    """The task with messy data, its reference job, and the new name of each column."""
    rows = common.read_rows(task)
    if len(rows) < FEWEST_ROWS or (answers := len({row["answer"] for row in rows})) < 2:
        return None
    fault = rng.choice([_bad_source, _corrections, _shifted] + [_skew] * (answers <= MOST_CLASSES))
    corrupted = fault(rows, rng)
    names = dict(zip(("prompt", "answer"), rng.choice(COLUMNS), strict=True))
    renamed = [{names.get(key, key): value for key, value in row.items()} for row in corrupted.rows]
    rng.shuffle(renamed)
    is_flat = all(isinstance(value, str) for row in rows for value in row.values())
    forms = NESTED_FORMS | FLAT_FORMS if is_flat else NESTED_FORMS
    file = file or rng.choice(list(forms))
    told = (
        f"The examples are in {file}, with the prompt in `{names['prompt']}` and the answer in "
        f"`{names['answer']}`. {corrupted.told.format(answer=names['answer'])}"
    )
    files = common.other_files(task) | {file: forms[file](renamed)}
    cleaned = {common.DATA: common.json_lines(corrupted.recovered)}
    reference = common.reference_job(family, attrs.evolve(task, files={**task.files, **cleaned}))
    task = attrs.evolve(
        task, brief=f"{task.brief}\n\n{told}", files=files, data_fault=corrupted.fault
    )
    return task, {**reference, **cleaned} if reference else {}, names


def messy(family: Family, seed: int, level: Level, task: Task) -> common.Posed | None:
    rng = common.chance("messy", seed, task)
    if not (found := corrupt(family, task, rng)):
        return None
    task, reference, _ = found
    return common.with_own_limits(task, reference, rng), reference
