"""The suite's public data, at pinned commits. Each reader gives training and test rows."""

import csv
import io
import json
import os
from collections.abc import Collection
from pathlib import Path

import attrs

from aitai import AitaiError

Pair = tuple[str, str]
Rows = tuple[list[Pair], ...]

HOST = "https://raw.githubusercontent.com"
LOCAL_COPY = "AITAI_SUITE_DATA"


@attrs.frozen
class Repository:
    name: str
    commit: str

    def read(self, path: str) -> str:
        import httpx

        folder = self.name.partition("/")[2]
        try:
            if copies := os.environ.get(LOCAL_COPY):
                return Path(copies, folder, path).read_text("utf-8")
            url = f"{HOST}/{self.name}/{self.commit}/{path}"
            return httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().text
        except (OSError, httpx.HTTPError) as error:
            raise AitaiError(
                f"The suite could not read {path} of github.com/{self.name} ({error}). Clone that "
                f"at {self.commit[:12]} into DIR/{folder}, and set {LOCAL_COPY}=DIR."
            ) from error


# Larson et al., "An Evaluation Dataset for Intent Classification and Out-of-Scope Prediction",
# 2019. CC BY 3.0.
CLINC = Repository("clinc/oos-eval", "828f8093932c8fe6ca7936c3d2e52903b1c523de")
# Casanueva et al., "Efficient Intent Detection with Dual Sentence Encoders", 2020, and Coope et
# al., "Span-ConveRT", 2020. CC BY 4.0.
POLYAI = Repository("PolyAI-LDN/task-specific-datasets", "57ec275d8078af65b7731c2a98be812d844a6d6b")
# Honovich et al., "Instruction Induction", 2022. Apache-2.0.
INDUCTION = Repository(
    "orhonovich/instruction-induction", "f7304ae0a35239c9819a08f93fd58426f6b4e4c1"
)


def clinc(labels: Collection[str]) -> Rows:
    data = json.loads(CLINC.read("data/data_full.json"))
    return tuple([(a, b) for a, b in data[part] if b in labels] for part in ("train", "test"))


def banking77(labels: Collection[str]) -> Rows:
    texts = (POLYAI.read(f"banking_data/{part}.csv") for part in ("train", "test"))
    tables = (csv.reader(io.StringIO(each)) for each in texts)
    return tuple([(a.strip(), b) for a, b in table if b in labels] for table in tables)


def spans(folder: str, slot: str) -> Rows:
    """The utterances that fill a slot, and the words that fill it."""

    def rows(part: str) -> list[Pair]:
        found = []
        for each in json.loads(POLYAI.read(f"span_extraction/{folder}/{part}.json")):
            text = each["userInput"].get("text", "")
            places = [x["valueSpan"] for x in each.get("labels", []) if x["slot"] == slot]
            if len(places) == 1:
                span = text[places[0].get("startIndex", 0) : places[0]["endIndex"]]
                found.append((text.strip(), span.strip()))
        return found

    return rows("train_0"), rows("test")


def induction(name: str) -> Rows:
    files = (INDUCTION.read(f"data/raw/{part}/{name}.json") for part in ("induce", "execute"))
    tables = (json.loads(each)["examples"].values() for each in files)
    return tuple([(row["input"], row["output"]) for row in table] for table in tables)
