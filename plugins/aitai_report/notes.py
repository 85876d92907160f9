"""A run's retrospective, in Markdown."""

import re
from collections.abc import Iterator

from aitai import Run, printable
from aitai.run.results import analysis
from aitai_report.diagnosis import diagnose

YOURS = "\n## Your notes\n"
TRIED = ("steps", "tasks_per_step", "group_size", "max_off_policy_steps", "algorithm", "budget_usd")


def code(value: object) -> str:
    """A span that no text can break out of."""
    text = " ".join(printable(str(value)).split())
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text or not text else f"`{text}`"


def write(run: Run, yours: str = "") -> str:
    findings = list(diagnose(run))
    sections = {
        "What was tried": [
            f"- {key}: {code(value)}"
            for key, value in run.config.items()
            if key in TRIED or key.startswith(("policy.", "backend.name", "tasks."))
        ],
        "What happened": list(_happened(run)),
        "Likely cause": [f"{n}. {cause}" for n, (cause, _) in enumerate(findings, 1)]
        or ["The data shows no fault."],
        "What to change": [f"{n}. {change}" for n, (_, change) in enumerate(findings, 1)]
        or ["Nothing. `aitai export` ships the agent."],
    }
    body = "".join(
        f"\n## {title}\n\n" + "\n".join(lines) + "\n" for title, lines in sections.items()
    )
    return f"# Retro: {code(run.folder.resolve().name)}\n{body}{YOURS}{yours}"


def _happened(run: Run) -> Iterator[str]:
    yield (
        f"- State: {run.state}, after {len(run.steps)} of {run.planned_steps} steps, "
        f"{run.updates} updates, {len(run.episodes)} episodes and ${run.spent_usd:,.2f}."
    )
    if run.error:
        yield f"- Error: {code(run.error)}"
    for each in analysis.new_versions(run):
        yield (
            f"- Step {each.step}: the {each.maker} {code(each.name)} changed from version "
            f"{code(each.old)} to {code(each.new)}. Its scores before and after are not comparable."
        )
    if windows := list(analysis.by_window(analysis.training(run)).values()):
        for name, measure in analysis.MEASURES.items():
            first, last = (analysis.interval(windows[place], measure) for place in (0, -1))
            yield f"- Training {name}: {first:.3f} at first, {last:.3f} at last, on other tasks."
    for name, change in analysis.held_out_change(run).items():
        yield (
            f"- Held-out {name}: {change.before:.3f} to {change.after:.3f}, a change of "
            f"{change.difference:+.3f} on the same {change.difference.n} tasks."
        )
    for failure in analysis.failures(run)[:5]:
        example = failure.episodes[0]
        yield (
            f"- {len(failure.episodes)} {failure.status}, such as {example.id}: "
            f"{code((example.job.error or '')[:300])}"
        )
