"""`aitai status` and `aitai episodes`."""

from pathlib import Path

import attrs
import click

from aitai.cli.shared import echo, json_option, print_json, print_table
from aitai.run.results.status import RunStatus, read_run, read_status
from aitai.types.events import Summary

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("run", type=PATH)
@json_option
def status(run: Path, as_json: bool) -> None:
    """Show how far a run is, and its rewards by step."""
    show_status(read_status(run), as_json)


def show_status(run: RunStatus, as_json: bool) -> None:
    if as_json:
        print_json(attrs.asdict(run))
        return
    mode = f", {run.mode} mode" if run.mode else ""
    click.echo(
        f"{run.folder}: {run.state}, {len(run.steps)} of {run.planned_steps} steps, "
        f"{run.updates} updates{mode}, ${run.spent_usd:,.2f} spent"
    )
    rows = [_row(str(each.step), each) for each in run.steps]
    rows += [_row(f"held out at {each.step}", each) for each in run.held_out]
    if rows:
        print_table(["step", "episodes", "reward", "valid", "gain"], rows)
    for alarm in run.alarms[-5:]:
        click.echo(f"alarm at step {alarm.step}: {alarm.message}")
    if run.error:
        echo(run.error)
    if run.checkpoint:
        click.echo(f"The agent's latest checkpoint: {run.checkpoint}")


def _number(value: float | None, form: str = ".3f") -> str:
    return "-" if value is None else format(value, form)


def _row(label: str, summary: Summary) -> list[str]:
    lost = f" ({summary.infra_failed} not scored)" if summary.infra_failed else ""
    means = [
        _number(summary.reward),
        _number(summary.valid_rate, ".0%"),
        _number(summary.gain, "+.3f"),
    ]
    return [label, f"{summary.episodes}{lost}", *means]


@click.command()
@click.argument("run", type=PATH)
@json_option
def episodes(run: Path, as_json: bool) -> None:
    """List a run's episodes. With --json, one object a line."""
    found = read_run(run).episodes
    if as_json:
        for each in found:
            record = attrs.asdict(each)
            parts = record["reward"] and {**record["reward"].pop("extra"), **record["reward"]}
            record |= record.pop("job") | {"gain": each.job.gain, "parts": parts}
            record["reward"] = each.reward and each.reward.total
            print_json(record | {"experiments": each.experiments})
        return
    print_table(
        ["episode", "family", "status", "reward", "pre", "post", "gain", "cause or error"],
        (
            [
                each.id,
                each.family,
                each.job.status,
                _number(each.reward.total if each.reward else None),
                _number(each.job.pre),
                _number(each.job.post),
                _number(each.job.gain, "+.3f"),
                (each.job.diagnosis.cause or each.job.error or "").split("\n")[0][:120],
            ]
            for each in found
        ),
    )
    click.echo(f"Transcripts and jobs are in {run / 'episodes'}")
