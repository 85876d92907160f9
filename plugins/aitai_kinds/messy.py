"""Messy data: the examples come under other names, in another form, and with a fault.

The brief says what the fault is. The reference job is the family's own, with a `train.jsonl` of the
rows that a reader of the brief can recover from the file.
"""

import collections
import csv
import io
import json
import random
from collections.abc import Callable

import attrs

from aitai import Family, Level, Task
from aitai_kinds import common
from aitai_kinds.common import Row

FEWEST_ROWS = 16
MOST_CLASSES, RARE_ROWS = 8, 12
WRONG_SHARE = 0.6
"""Training averages out a few wrong answers, so a job that ignored them would lose nothing."""
COLUMNS = [("question", "label"), ("text", "target"), ("input", "output"), ("query", "gold")]
SOURCES = ["survey", "archive", "vendor", "import", "intern", "scan"]


@attrs.frozen
class Spoiled:
    rows: list[Row]
    """As the file has them, before its columns are renamed."""
    told: str
    """What the brief says of the fault. `{answer}` stands for the name of that column."""
    recovered: list[Row]


def _wrong(row: Row, rows: list[Row], rng: random.Random) -> str:
    """Another row's answer: if possible one that this row mentions, as a real slip would be."""
    others = sorted({each["answer"] for each in rows} - {row["answer"]})
    text = json.dumps(row, ensure_ascii=False)
    return str(rng.choice([each for each in others if each in text] or others))


def _bad_source(rows: list[Row], rng: random.Random) -> Spoiled:
    good, bad = rng.sample(SOURCES, 2)
    cut = round(len(rows) * (1 - WRONG_SHARE))
    kept, lost = rows[:cut], rows[cut:]
    spoiled = [row | {"source": good} for row in kept]
    spoiled += [row | {"answer": _wrong(row, rows, rng), "source": bad} for row in lost]
    return Spoiled(spoiled, f"Where `source` is {bad}, `{{answer}}` is wrong.", kept)


def _corrections(rows: list[Row], rng: random.Random) -> Spoiled:
    column = rng.choice(["corrected", "review", "fix"])
    spoiled = [
        row | {"answer": _wrong(row, rows, rng), column: row["answer"]}
        if rng.random() < WRONG_SHARE
        else row | {column: ""}
        for row in rows
    ]
    told = f"Where `{column}` is not empty, it is the right answer and `{{answer}}` is wrong."
    return Spoiled(spoiled, told, rows)


def _skew(rows: list[Row], rng: random.Random) -> Spoiled:
    classes = collections.defaultdict(list)
    for row in rows:
        classes[row["answer"]].append(row)
    usual = classes.pop(rng.choice(sorted(classes)))
    rare = [each[:RARE_ROWS] for each in classes.values()]
    spoiled = [row for each in rare for row in each]
    spoiled += [usual[i % len(usual)] for i in range(9 * len(spoiled))]
    balanced = [
        each[i % len(each)] for i in range(max(len(usual), RARE_ROWS)) for each in (usual, *rare)
    ]
    told = "Nine rows in ten have the same `{answer}`, while the test favours no answer."
    return Spoiled(spoiled, told, balanced)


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


def messy(family: Family, seed: int, level: Level, task: Task) -> common.Posed | None:
    rng, rows = random.Random(f"messy {seed}"), common.read_rows(task)
    if len(rows) < FEWEST_ROWS or (answers := len({row["answer"] for row in rows})) < 2:
        return None
    spoiled = rng.choice([_bad_source, _corrections] + [_skew] * (answers <= MOST_CLASSES))(
        rows, rng
    )
    names = dict(zip(("prompt", "answer"), rng.choice(COLUMNS), strict=True))
    renamed = [{names.get(key, key): value for key, value in row.items()} for row in spoiled.rows]
    rng.shuffle(renamed)
    is_flat = all(isinstance(value, str) for row in rows for value in row.values())
    file, form = rng.choice([*(NESTED_FORMS | FLAT_FORMS if is_flat else NESTED_FORMS).items()])
    told = (
        f"The examples are in {file}, with the prompt in `{names['prompt']}` and the answer in "
        f"`{names['answer']}`. {spoiled.told.format(answer=names['answer'])}"
    )
    cleaned = {common.DATA: common.json_lines(spoiled.recovered)}
    reference = {**family.reference_job(attrs.evolve(task, files={**task.files, **cleaned}))}
    files = common.other_files(task) | {file: form(renamed)}
    task = attrs.evolve(task, brief=f"{task.brief}\n\n{told}", files=files)
    return common.with_own_limits(task, reference, rng), reference | cleaned
