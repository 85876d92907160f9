"""`aitai warm-start`: supervised training on the form of a job."""

import itertools
import json
import shutil
import statistics
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

import click

from aitai import ConfigError, Imitator, Orchestrator, Setup, Turn, block_on, load_setup
from aitai.cli import echo, json_option, print_json, set_option
from aitai.seeds import digest
from aitai.store.folders import results_folder
from aitai_agent.demonstrations import ROUND_SIZE, Teacher, common_lines, rounds

WARMUP_STEPS = 10
DECAY = 0.4
"""The learning rate falls to zero over this share of the steps."""
SHORT = 0.75
"""This share of the steps leaves out what all prompts have in common, and so costs half."""
REPORT_EVERY, SAVE_EVERY = 10, 40
PROGRESS, LOSSES = "progress", "losses.json"


@click.command("warm-start")
@click.argument("config", type=click.Path(path_type=Path))
@click.option("--out", type=click.Path(path_type=Path), required=True, help="Folder to write to.")
@set_option
@json_option
def warm_start_command(config: Path, out: Path, settings: tuple[str, ...], as_json: bool) -> None:
    """Teach an agent the form of a job, and nothing about which jobs work.

    It takes the CONFIG's `steps`, each on `tasks_per_step` rounds of demonstrations. If it is
    stopped, the same command goes on from its last checkpoint.
    """
    losses = block_on(warm_start_agent(load_setup(config, settings), out))
    if as_json:
        print_json({"losses": losses, "agent": str(out)})
    else:
        echo(f"The agent is in {out}. A run starts from it with --set policy.adapter={out}")


async def warm_start_agent(setup: Setup, out: Path) -> list[float]:
    """Teach the setup's policy, and save it in `out`. Gives the loss of each step."""
    steps, size = setup.settings["steps"], setup.settings["tasks_per_step"]
    tasks = setup.first_tasks()[: len(setup.train_families)]
    # A paid student prices each demonstration as a whole episode, the most that it can cost.
    orchestrator = Orchestrator(setup, tasks, steps * size * ROUND_SIZE, with_backend=False)
    student = orchestrator.plugins["policy"]
    if not isinstance(student, Imitator):
        raise ConfigError(
            f"The policy {setup.settings['policy.name']} cannot learn from examples. "
            "Choose another policy.name."
        )
    given = {key: each for key, each in setup.fixed_settings.items() if key != "budget_usd"}
    with (
        results_folder(out, digest((sorted(given.items()),)), redone=f"{PROGRESS}/*.part"),
        tempfile.TemporaryDirectory(prefix="aitai-") as scratch,
    ):
        async with orchestrator.open(Path(scratch)):
            losses = await _restore(student, out / PROGRESS)
            taught = _taught(orchestrator, student, out, range(len(losses) * size, steps * size))
            for step in range(len(losses), steps):
                rate = min((step + 1) / WARMUP_STEPS, (steps - step) / (steps * DECAY), 1)
                turns = [turn for _ in range(size) for turn in await anext(taught)]
                losses.append(await student.imitate(turns, rate))
                if len(losses) % REPORT_EVERY == 0 or len(losses) == steps:
                    recent = statistics.fmean(losses[-REPORT_EVERY:])
                    echo(f"step {len(losses)}/{steps}  loss {recent:.3f}", err=True)
                if len(losses) % SAVE_EVERY == 0 and len(losses) < steps:
                    await _keep(student, out / PROGRESS, losses)
            await student.save(out)
        shutil.rmtree(out / PROGRESS, ignore_errors=True)
    return losses


async def _keep(student: Imitator, progress: Path, losses: list[float]) -> None:
    """A checkpoint takes its name only once it is whole."""
    earlier, folder = list(progress.glob("*")), progress / f"{len(losses):06}.part"
    folder.mkdir(parents=True)
    await student.save(folder)
    (folder / LOSSES).write_text(json.dumps(losses), "utf-8")
    folder.rename(folder.with_suffix(""))
    for each in earlier:
        shutil.rmtree(each)


async def _restore(student: Imitator, progress: Path) -> list[float]:
    """The losses of the steps that an earlier try kept."""
    if not (folder := max(progress.glob("*"), default=None)):
        return []
    await student.load(folder)
    losses: list[float] = json.loads((folder / LOSSES).read_bytes())
    echo(f"Going on from step {len(losses)}.", err=True)
    return losses


async def _taught(
    orchestrator: Orchestrator, student: Imitator, out: Path, wanted: range
) -> AsyncIterator[list[Turn]]:
    """The turns of each of the wanted rounds."""
    setup = orchestrator.setup
    common = common_lines(setup)
    for done, demonstrations in itertools.islice(enumerate(rounds(setup)), wanted.start, None):
        turns = []
        for number, demonstration in enumerate(demonstrations):
            teacher = Teacher(student, demonstration, common if done < wanted.stop * SHORT else ())
            talk = orchestrator.episodes.conversation(demonstration.instance, out, teacher)
            await talk.play(f"demonstration-{done}-{number}", 0)
            turns.append(teacher.turn)
        # An error that validation let through leaves nothing to fix.
        yield list(filter(None, turns))
