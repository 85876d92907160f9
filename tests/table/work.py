"""Tables and calls for the tests of `aitai train` and `aitai predict`."""

import csv
import json
import random
import runpy

from support.chat_server import completion
from support.cli import call

COLUMNS = "--input", "text", "--target", "queue"
LABELS = {"bill": 'CRM "{0}"', "app": "CRD", "parcel": "=no", "login": "好"}
FILLER = ("my", "the", "is", "a", "please", "help")


def tickets(count, seed=0):
    """Texts whose label is known by one word."""
    rng, words = random.Random(seed), list(LABELS) * count
    return [
        (" ".join(rng.sample([word, word, str(n), *rng.sample(FILLER, 2)], 5)), LABELS[word])
        for n, word in enumerate(words[:count])
    ]


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def train(data, out, model, *more, inputs=("text",)):
    flags = [each for name in inputs for each in ("--input", name)]
    flags += ["--target", "queue", "--model", model, "--out", out, "--json"]
    return json.loads(call("train", data, *flags, *more).stdout)


def hidden(folder):
    return [json.loads(line) for line in (folder / "hidden.jsonl").read_bytes().splitlines()]


def snippet(folder):
    return runpy.run_path(str(folder / "predict.py"))["predict"]


def copy_the_job(request):
    brief = request["messages"][1]["content"]
    job, taskset = (brief.split(f"```{x}\n")[1].split("```")[0] for x in ("toml", "python"))
    files = {"job.toml": job, "taskset.py": taskset}
    writes = (("write_file", json.dumps({"path": k, "content": v})) for k, v in files.items())
    return completion(*writes, ("submit", "{}"))
