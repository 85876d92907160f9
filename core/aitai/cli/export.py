"""`aitai export`."""

from pathlib import Path

import click

from aitai.api import create_plugin
from aitai.blocking import block_on
from aitai.cli.shared import describe_episode, echo, json_option, print_json, set_option
from aitai.errors import ConfigError
from aitai.run.export import Export, atomic_folder, model_writer, push
from aitai.run.results.status import read_run
from aitai.store.folders import require_empty
from aitai.store.reader import DATABASE
from aitai.types.events import Episode
from aitai.types.policy import Exporter

PATH = click.Path(path_type=Path)


@click.command()
@click.argument("run", type=PATH)
@click.option("--out", type=PATH, help="Folder to write to.  [default: RUN/export]")
@click.option("--merged", is_flag=True, help="Write a whole model in place of an adapter.")
@click.option("--step", type=int, help="Step of the checkpoint.  [default: the best of three]")
@click.option(
    "--tasks",
    type=click.IntRange(1),
    default=4,
    help="Number of tasks on which each checkpoint is scored.  [default: 4]",
)
@click.option("--push", "repository", metavar="USER/NAME", help="Upload it to the Hub.")
@click.option("--public", is_flag=True, help="Allow a public repository, or make one.")
@set_option
@json_option
def export(
    run: Path,
    out: Path | None,
    merged: bool,
    step: int | None,
    tasks: int,
    repository: str | None,
    public: bool,
    settings: tuple[str, ...],
    as_json: bool,
) -> None:
    """Write a run's agent as a PEFT adapter with a model card.

    Without --step, the latest checkpoint and the two most promising play the same fresh tasks of
    the training families. Held-out families are not used to choose the checkpoint.

    RUN may also be a model from `aitai train`, `teach` or `job run`, which is written merged.
    """
    require_empty(out := out or run / "export")
    for each in out.resolve().parents:
        if each.name == "checkpoints" and each.with_name(DATABASE).is_file():
            raise ConfigError(f"{out} is among the run's checkpoints. Give another --out.")
    # The folder of `aitai job run` has a store too.
    if (run / DATABASE).is_file() and not (run / "adapter").is_dir():
        work = _open(run)
        if step is None:
            step = block_on(work.pick(tasks, settings, _progress))
        work.require(step)
        block_on(work.write(step, out, merged=merged))
        rewards = {number: each.reward.mean for number, each in work.reports.items()}
        what = f"checkpoint of step {step}"
        facts = {"adapter": out, "step": step, "rewards": rewards}
    else:
        write = model_writer(run)
        if step is not None:
            raise ConfigError(f"{run} is a model, which has no checkpoints. Leave out --step.")
        with atomic_folder(out) as folder:
            write(folder)
        what, facts = "merged model", {"model": out}
    url = repository and push(out, repository, public=public)
    if as_json:
        print_json(facts | {"url": url})
    else:
        click.echo(f"The {what} is in {out}{f', and at {url}' if url else ''}")


def _open(folder: Path) -> Export:
    run = read_run(folder)
    options = dict(run.config_table["policy"])
    policy = create_plugin("policy_trainer", name := options.pop("name"), **options)
    if not isinstance(policy, Exporter):
        raise ConfigError(f"The policy {name} has no adapter to export.")
    return Export(run, policy)


def _progress(step: int, episode: Episode) -> None:
    echo(f"  step {step}: {describe_episode(episode)}", err=True)
