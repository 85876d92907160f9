"""`aitai eval`."""

from pathlib import Path

import attrs
import click

from aitai.agent import find_agent
from aitai.cli import shared
from aitai.cli.progress import describe
from aitai.cli.shared import PATH, print_json, print_table, until_stopped
from aitai.evaluation import Evaluation, Report
from aitai.events import Episode
from aitai.logs import printable
from aitai.registry import installed
from aitai.run.start import new_folder
from aitai.tasks import Level

INHERITED = ("policy", "backend", "tasks", "episode", "reward")
"""Not the seed, so that any two agents meet the same tasks; nor the budget, nor the sandbox."""


@click.command("eval")
@click.argument("agent", required=False)
@click.option("--family", multiple=True, help="May be repeated.  [default: the held-out ones]")
@click.option("--tasks", type=click.IntRange(1), default=8, help="Of each family.  [default: 8]")
@click.option("--episodes", type=click.IntRange(1), default=1, help="On each task.  [default: 1]")
@shared.level_option
@click.option(
    "--out", type=PATH, metavar="DIR", help="For the results.  [default: runs/evals/TIME]"
)
@click.option("--config", type=PATH, help="A run config, for its plugins, limits and reward.")
@shared.set_option
@click.option("--dry-run", is_flag=True, help="Show the work and its cost, and start nothing.")
@shared.json_option
def evaluate(
    agent: str | None,
    family: tuple[str, ...],
    tasks: int,
    episodes: int,
    level: Level | None,
    out: Path | None,
    config: Path | None,
    settings: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
) -> None:
    """Score an agent on fixed tasks.

    AGENT is a run, one of its checkpoints, a PEFT adapter, or the URL of an OpenAI-compatible
    chat server. Without it, the config's policy is scored untrained.
    """
    settings += (f"tasks.level={level}",) if level else ()
    found = find_agent(agent, config, settings, installed(), INHERITED)
    families = family or found.config.tasks.held_out or found.config.tasks.train
    work = Evaluation(found, installed(), families, tasks, episodes)
    plan = f"{found.name}: {work.episodes} episodes on {', '.join(families)}."
    click.echo(printable(f"{plan} {work.session.cost}"), err=as_json or not dry_run)
    if dry_run:
        if as_json:
            expected, most = work.session.expected_usd, work.session.most_usd
            print_json({"episodes": work.episodes, "expected_usd": expected, "most_usd": most})
        return
    out = out or new_folder(Path("runs/evals"))
    report = until_stopped(work.run(out, _progress))
    if as_json:
        print_json(attrs.asdict(report))
    else:
        _show(report, out)


def _progress(episode: Episode) -> None:
    click.echo(f"  {describe(episode)}", err=True)


def _show(report: Report, out: Path) -> None:
    rows = {**report.families, **({"all": report} if len(report.families) > 1 else {})}
    print_table(
        ["family", "tasks", "reward", "valid", "gain"],
        (
            [name, s.reward.n, f"{s.reward:.3f}", f"{s.valid_rate:.0%}", f"{s.gain:+.3f}"]
            if s
            else [name, 0, "-", "-", "-"]
            for name, s in rows.items()
        ),
    )
    lost = f"{report.infra_failed} episodes could not be scored. " if report.infra_failed else ""
    click.echo(
        f"Means, with 95% intervals over tasks. {lost}${report.spent_usd:,.2f} spent.\n"
        f"Each task's scores, jobs and transcripts are in {out}"
    )
