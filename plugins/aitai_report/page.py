"""The report as one HTML file, and its episodes as CSV."""

import base64
import collections
import csv
import gzip
import hashlib
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs
import plotly.offline

from aitai import Episode, Run
from aitai.run.results import analysis
from aitai_report import evidence, plots
from aitai_report.baselines import Baseline
from aitai_report.choices import ABSENT, choices
from aitai_report.job_diff import job_diff
from aitai_report.moves import learned
from aitai_report.style import HERE, TEMPLATES

LONGEST_TEXT = 20_000


class Texts:
    """Each distinct text once, compressed. The page unpacks only those of the episode on show."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}

    def add(self, text: str) -> int:
        if len(text) > LONGEST_TEXT:
            text = f"{text[:LONGEST_TEXT]}\n[The rest is in the run's folder.]"
        return self._places.setdefault(text, len(self._places))

    def packed(self) -> list[str]:
        data = (gzip.compress(text.encode(errors="replace"), 6, mtime=0) for text in self._places)
        return [base64.b64encode(each).decode() for each in data]


def row(episode: Episode) -> dict[str, Any]:
    job = episode.job
    return {
        "id": episode.id,
        "step": episode.step,
        "family": episode.family,
        "held_out": episode.held_out,
        "status": job.status,
        "reward": episode.reward and episode.reward.total,
        "pre": job.pre,
        "post": job.post,
        "gain": job.gain if job.status == "ok" else None,
        "overlap": job.overlap,
        "model": job.model,
        "seconds": job.seconds,
        "experiments": episode.experiments,
        "submissions": episode.submissions,
        "tokens": episode.tokens,
        "error": job.error,
        "kind": episode.kind,
        "family_version": episode.family_version,
        "kind_version": episode.kind_version,
        "cause": job.diagnosis.cause,
        "diagnosis": job.diagnosis.detail,
    }


def _details(folder: Path, texts: Texts) -> dict[str, Any]:
    try:
        messages = json.loads((folder / "transcript.json").read_bytes())
    except (OSError, ValueError):
        messages = []
    transcript, files = [], []
    for message in messages:
        if message["content"]:
            transcript.append([message["role"], texts.add(message["content"])])
        for call in message["tool_calls"]:
            transcript.append(
                [f"call {call['name'][:40]}", texts.add(_arguments(call["arguments"]))]
            )
    paths = [*sorted(folder.glob("job/**/*")), *sorted(folder.glob("experiments/*/job/**/*"))]
    for path in filter(Path.is_file, paths):
        with path.open(encoding="utf-8", errors="replace") as file:
            name = path.relative_to(folder).as_posix().removeprefix("job/")
            files.append([name, texts.add(file.read(LONGEST_TEXT + 1))])
    shown = [[title, texts.add(text)] for title, text in evidence.texts(folder)]
    return {
        "transcript": transcript,
        "files": files,
        "evidence": shown,
        "curves": evidence.curves(folder),
    }


def _arguments(text: str) -> str:
    try:
        return "\n".join(f"{name}: {value}" for name, value in json.loads(text).items())
    except (ValueError, AttributeError, RecursionError):
        return text


def render(run: Run, baselines: Sequence[Baseline] = ()) -> str:
    texts, folder = Texts(), run.folder / "episodes"
    chosen = {e.id: choices(folder / e.id / "job") for e in run.episodes if e.job.model}
    seen = collections.defaultdict(set)
    for episode in analysis.training(run):
        for setting, value in chosen.get(episode.id, {}).items():
            seen[setting].add(value)
    episodes = [
        row(each)
        | {"curve": [round(v, 4) for v in each.job.curve]}
        | {"score_parts": each.job.score_parts}
        | {"series": [attrs.asdict(job) for job in each.series], "submitted": each.submitted}
        | _details(folder / each.id, texts)
        for each in run.episodes
    ]
    sections = {
        "learning": plots.learning(run, baselines),
        "updates": plots.updates(run),
        "families": plots.families(run),
        "choices": plots.shifts(run, chosen),
        "research": plots.research(run),
        "cost": plots.cost(run),
    }
    versions = analysis.new_versions(run)
    plots.mark(sections["learning"] + sections["families"], {each.step for each in versions})
    figures = {name: [json.loads(f.to_json()) for f in each] for name, each in sections.items()}
    scripts = [plotly.offline.get_plotlyjs(), (HERE / "page.js").read_text("utf-8")]
    hashes = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts]
    return TEMPLATES.get_template("page.html").render(
        run=run,
        name=run.folder.resolve().name,
        changes=analysis.held_out_change(run),
        versions=versions,
        fixed={key: min(v) for key, v in seen.items() if len(v) == 1 and v.isdisjoint(ABSENT)},
        learned=learned(run, chosen),
        diff=job_diff(run),
        updates=bool(figures["updates"]),
        research=bool(figures["research"]),
        failures=analysis.failures(run),
        data={
            "figures": {k: v for k, v in figures.items() if v},
            "episodes": episodes,
            "texts": texts.packed(),
        },
        scripts=scripts,
        hashes=hashes,
    )


def spreadsheet(run: Run) -> str:
    out = io.StringIO()
    rows = [row(each) for each in run.episodes]
    lines = [list(rows[0]), *(map(_inert, each.values()) for each in rows)] if rows else []
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(lines)
    return out.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
    return f"'{value}" if is_formula else value
