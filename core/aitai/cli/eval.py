"""`aitai eval`."""

import shlex
from pathlib import Path

import attrs
import click

from aitai.blocking import block_on
from aitai.cli.shared import (
    describe_episode,
    echo,
    json_option,
    kind_option,
    level_option,
    print_json,
    print_table,
    set_option,
    task_settings,
)
from aitai.errors import ConfigError
from aitai.run.evaluation import Evaluation, EvaluationReport
from aitai.run.setup import load_setup
from aitai.store.folders import new_folder
from aitai.types.events import Episode
from aitai.types.tasks import Level

PATH = click.Path(path_type=Path)
COUNT = click.IntRange(1)


@click.command("eval")
@click.argument("agent", required=False)
@click.option("--family", multiple=True, help="Family to score on.  [default: the held-out ones]")
@click.option("--tasks", type=COUNT, default=8, help="Tasks of each family.  [default: 8]")
@click.option("--episodes", type=COUNT, default=1, help="Episodes on each task.  [default: 1]")
@level_option
@kind_option
@click.option("--out", type=PATH, help="Folder to write results to.  [default: runs/evals/TIME]")
@click.option("--config", type=PATH, help="Run config to take plugins, limits and reward from.")
@set_option
@click.option("--resume", is_flag=True, help="Go on with the stopped evaluation in --out.")
@click.option("--dry-run", is_flag=True, help="Show the work and its cost, and start nothing.")
@json_option
def evaluate(
    agent: str | None,
    family: tuple[str, ...],
    tasks: int,
    episodes: int,
    level: Level | None,
    kinds: tuple[str, ...],
    out: Path | None,
    config: Path | None,
    settings: tuple[str, ...],
    resume: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Score an agent on fixed tasks.

    AGENT is a run, one of its checkpoints, a PEFT adapter, or the URL of an OpenAI-compatible
    chat server. Without it, the config's policy is scored untrained.
    """
    setup = load_setup(config, settings + task_settings(level, kinds), agent=agent)
    work = Evaluation(setup, family, tasks, episodes)
    price, count = work.orchestrator.price, work.orchestrator.workload.episodes
    summary = f"{setup.agent}: {count} episodes on {', '.join(work.families)}. {price}"
    echo(summary, err=as_json or not dry_run)
    if dry_run:
        if as_json:
            costs = {"expected_usd": price.expected_usd, "most_usd": price.most_usd}
            print_json({"episodes": count, **costs})
        return
    out = out or new_folder(Path("runs/evals"))
    try:
        report = block_on(work.run(out, _progress, resume=resume))
    except BaseException as error:
        if not isinstance(error, ConfigError) and (out / "run.sqlite").exists():
            again = f"--out {shlex.quote(str(out))} --resume"
            error.add_note(f"Finished episodes are kept. To go on, give the command with {again}")
        raise
    if as_json:
        print_json(attrs.asdict(report))
    else:
        _show(report, out)


def _progress(episode: Episode) -> None:
    echo(f"  {describe_episode(episode)}", err=True)


def _show(report: EvaluationReport, out: Path) -> None:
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
