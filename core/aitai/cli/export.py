"""`aitai export`."""

from pathlib import Path

import click

from aitai.cli.progress import describe
from aitai.cli.shared import PATH, json_option, print_json, set_option, until_stopped
from aitai.events import Episode
from aitai.export import Export, push
from aitai.job.files import require_empty
from aitai.registry import installed


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, metavar="DIR", help="For the adapter.  [default: RUN/export]")
@click.option("--step", type=int, help="The checkpoint.  [default: the best of three, as tried]")
@click.option("--tasks", type=click.IntRange(1), default=4, help="To try each on.  [default: 4]")
@click.option("--push", "repository", metavar="USER/NAME", help="Upload it to the Hub.")
@click.option("--public", is_flag=True, help="Make a new Hub repository public.")
@set_option
@json_option
def export(
    run: Path,
    out: Path | None,
    step: int | None,
    tasks: int,
    repository: str | None,
    public: bool,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a run's agent as a PEFT adapter with a model card.

    Without --step, the latest checkpoint and the two most promising play the same fresh tasks of
    the training families. The held-out families have no say.
    """
    work, out = Export(run, installed()), out or run / "export"
    require_empty(out)
    if step is None:
        step = until_stopped(work.pick(tasks, settings, _progress))
    work.require(step)
    until_stopped(work.write(step, out))
    url = repository and push(out, repository, public=public)
    rewards = {number: each.reward.mean for number, each in work.reports.items()}
    if as_json:
        print_json({"adapter": out, "step": step, "rewards": rewards, "url": url})
    else:
        click.echo(f"The checkpoint of step {step} is in {out}{f', and at {url}' if url else ''}")


def _progress(step: int, episode: Episode) -> None:
    click.echo(f"  step {step}: {describe(episode)}", err=True)
