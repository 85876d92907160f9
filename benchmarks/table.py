"""Measures `aitai train` on public data, as a user would run it.

DATA is a checkout of github.com/PolyAI-LDN/task-specific-datasets. Anything after `--` goes to
`aitai train`.
"""

import argparse
import collections
import csv
import json
import random
import resource
import subprocess
import sys
import time
from pathlib import Path

INTENTS, ROWS = 20, 50


def banking(data, name):
    with (data / "banking_data" / f"{name}.csv").open(encoding="utf-8", newline="") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]


def all_intents(data, seed):
    return banking(data, "train"), banking(data, "test")


def some_intents(data, seed, official=True):
    texts, rng = collections.defaultdict(list), random.Random(seed)
    for text, intent in banking(data, "train"):
        texts[intent].append(text)
    intents, train, spare = sorted(rng.sample(sorted(texts), INTENTS)), [], []
    for intent in intents:
        rows = [(text, intent) for text in rng.sample(texts[intent], len(texts[intent]))]
        train += rows[:ROWS]
        spare += rows[ROWS : ROWS + 40]
    return train, [row for row in banking(data, "test") if row[1] in intents] if official else spare


def dates(data, seed):
    """The utterances of Restaurants-8k that name a date, and the words that name it."""

    def rows(name):
        for each in json.loads((data / "span_extraction/restaurant8k" / name).read_bytes()):
            text = each["userInput"]["text"]
            spans = [x["valueSpan"] for x in each.get("labels", []) if x["slot"] == "date"]
            yield from ((text, text[x.get("startIndex", 0) : x["endIndex"]]) for x in spans[:1])

    return list(rows("train_0.json")), list(rows("test.json"))


TASKS = {
    "20-intents": ("intent", some_intents),
    "77-intents": ("intent", all_intents),
    "dates": ("date", dates),
    # For choosing a method: it is scored on training rows that the sample leaves over.
    "development": ("intent", lambda data, seed: some_intents(data, seed, official=False)),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="Folder for the tables and the model.")
    parser.add_argument(
        "--seed", type=int, default=0, help="It picks the 20 intents and their rows."
    )
    parser.add_argument("more", nargs="*")
    options = parser.parse_intermixed_args()
    (target, make), out = TASKS[options.task], options.out
    out.mkdir(parents=True, exist_ok=True)
    for name, rows in zip(("train", "test"), make(options.data, options.seed), strict=True):
        with (out / f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", target), *rows])

    command = [sys.executable, "-m", "aitai", "train", out / "train.csv", "--input", "text"]
    command += ["--target", target, "--test", out / "test.csv", "--out", out / "model"]
    began = time.monotonic()
    subprocess.run([*command, *options.more], check=True)
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{time.monotonic() - began:.0f} s on the clock, {used.ru_utime + used.ru_stime:.0f} s of "
        f"CPU time, {used.ru_maxrss / 1e6:.1f} GB."
    )


if __name__ == "__main__":
    main()
