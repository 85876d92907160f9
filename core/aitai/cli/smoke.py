"""`aitai smoke`: the cheapest real pass through everything that a config names."""

import json
import os
import platform
import sys
import tempfile
import tomllib
import traceback
import zipfile
from collections.abc import Mapping, Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import attrs
import click
import structlog
import tomli_w

from aitai.blocking import block_on
from aitai.cli.shared import echo, json_option, print_json, print_table, set_option
from aitai.cli.smoke_stages import Staged, Stages
from aitai.errors import AitaiError, redact
from aitai.run.orchestrator import Orchestrator
from aitai.run.setup import Setup, load_setup
from aitai.store.folders import new_folder
from aitai.tasks.instance import TaskInstance
from aitai.types.backend import Backend, GenerateRequest, Job
from aitai.types.policy import Exporter, Message, PolicyTrainer, Trajectory, Turn

MOST_USD = 3.0
JOB_STEPS, JOB_SECONDS = 2, 600
TURN_TOKENS = 200
"""Too few for a whole job, so the agent's own is never trained."""
MOST_DRIFT = 0.2

BACKEND = {"open": "start backend", "train": "train job", "generate": "evaluate"}
BACKEND |= {"test_shutdown": "machine ends itself", "close": "stop backend"}
POLICY = {"open": "start agent", "sample": "sample", "close": "stop agent"}


@click.command()
@click.argument("config", type=click.Path(path_type=Path), required=False)
@set_option
@json_option
def smoke(config: Path | None, settings: tuple[str, ...], as_json: bool) -> None:
    """Try every part that CONFIG names, for real, for at most $3.

    The agent samples, updates, saves, loads and exports once. The backend starts one machine,
    trains and evaluates a short reference job, loads every other base model, and lets the machine
    end itself.
    """
    setup, stages, log = _smallest(config, settings), Stages(), _keep_log()
    with tempfile.TemporaryDirectory(prefix="aitai-") as scratch:
        try:
            block_on(_pass(setup, stages, Path(scratch)))
        except Exception:
            if not stages.failed:
                raise
            stages.tracebacks.append(traceback.format_exc())
    failed, rows = stages.failed, list(stages.all.values())
    report = {"passed": not failed, "stages": [attrs.asdict(each) for each in rows]}
    report |= {"spent_usd": stages.spent()}
    bundle = _bundle(setup, report, stages.tracebacks, log) if failed else None
    if as_json:
        print_json(report | {"bundle": bundle})
    else:
        print_table(
            ["", "stage", "seconds", "usd"],
            (
                [
                    "ok" if each.passed else "FAILED",
                    each.name,
                    f"{each.seconds:.1f}",
                    f"{each.usd:.3f}",
                ]
                for each in rows
            ),
        )
        click.echo(f"${stages.spent():.2f} spent.")
    if failed:
        echo(f"The stage {failed.name!r} failed: {failed.error}", err=True)
        click.echo(f"For a bug report, attach {bundle}. It holds no key.", err=True)
    sys.exit(1 if failed else 0)


def _smallest(config: Path | None, settings: Sequence[str]) -> Setup:
    """The config, with one short turn, a short time limit, the cap, and all families' models."""
    given = load_setup(config, settings)
    limits = [each.task.limits for each in given.first_tasks()]
    small = {
        "budget_usd": min(MOST_USD, given.settings.get("budget_usd", MOST_USD)),
        "episode.max_turns": 1,
        "episode.max_tokens": TURN_TOKENS,
        "tasks.models": list(dict.fromkeys(model for each in limits for model in each.models)),
        "tasks.seconds": min(limits[0].seconds, JOB_SECONDS),
    }
    kept = {key: value for key, value in given.settings.items() if not key.startswith("episode.")}
    return load_setup(None, kept | small)


async def _pass(setup: Setup, stages: Stages, folder: Path) -> None:
    instance = setup.task(setup.train_families[0], 0)
    orchestrator = Orchestrator(setup, [instance], 1)
    work = orchestrator.workload
    # Loading another model is priced as a call for samples.
    orchestrator.workload = attrs.evolve(work, samples=work.samples + len(work.models) - 1)
    with stages.stage("check keys and cost"):
        price = orchestrator.price
        if price.most_usd > (cap := setup.settings["budget_usd"]):
            raise AitaiError(
                f"The worst case is ${price.most_usd:.2f}, over the cap of ${cap:.2f}. "
                "Lower the backend's prices or deadlines with --set."
            )
        if problems := await price.preflight():
            raise AitaiError("\n".join(problems))
    stages.spent = lambda: price.budget.spent
    with stages.stage("validate job"):
        job = await _short_job(orchestrator, instance)
    plugins = orchestrator.plugins
    backend = Staged(plugins["backend"], stages, BACKEND)
    policy = Staged(plugins["policy"], stages, POLICY)
    async with orchestrator.open(folder, stand_ins={"backend": backend, "policy": policy}):
        await orchestrator.play(instance, 0, folder / "agent")
        with stages.stage("sample"):
            if not (turn := policy.results.get("sample")) or not turn.length:
                raise AitaiError(stages.all["sample"].error or "The agent gave no tokens.")
        await _train_agent(policy.plugin, turn, stages, folder)
        episode, _ = await orchestrator.train(instance, job, folder / "reference")
        if episode.job.status != "ok":
            with stages.stage(stages.failed.name if stages.failed else "train job"):
                raise AitaiError(str(episode.job.error))
        for model in (each for each in work.models if each != job.spec.model):
            with stages.stage(f"load {model}"):
                await _load(backend.plugin, model)
        if hasattr(backend.plugin, "test_shutdown"):
            await backend.test_shutdown()


async def _load(backend: Backend, model: str) -> None:
    chats = ((Message("user", "Hello."),),)
    await backend.generate(
        GenerateRequest(
            episode="reference", model=model, adapter=None, chats=chats, lead_in="", max_tokens=1
        )
    )


async def _short_job(orchestrator: Orchestrator, instance: TaskInstance) -> Job:
    files = dict(instance.reference_job)
    table = tomllib.loads(files["job.toml"])
    for stage in (table, table.get("sft", {})):
        if "max_steps" in stage:
            stage["max_steps"] = min(stage["max_steps"], JOB_STEPS)
    # A schedule's warm-up and decay would not fit into so few steps.
    for settings in (table.get("trainer", {}), table.get("sft", {})):
        settings.pop("scheduler", None)
    job = await orchestrator.validate(instance, files | {"job.toml": tomli_w.dumps(table)})
    if isinstance(job, list):
        raise AitaiError(f"The reference job of {instance.name} is not valid: {job[0]}")
    return job


async def _train_agent(policy: object, turn: Turn, stages: Stages, folder: Path) -> None:
    if not isinstance(policy, PolicyTrainer):
        return
    with stages.stage("update"):
        update = await policy.update([Trajectory("agent", (turn,), 1.0)])
        if not (update.applied and update.tokens and update.drift <= MOST_DRIFT):
            raise AitaiError(f"A fresh sample must train with an importance ratio of 1: {update}.")
    with stages.stage("save"):
        (checkpoint := folder / "checkpoint").mkdir()
        await policy.save(checkpoint)
    with stages.stage("load"):
        await policy.load(checkpoint)
    if isinstance(policy, Exporter):
        with stages.stage("export"):
            (exported := folder / "export").mkdir()
            await policy.export(checkpoint, exported)


def _keep_log() -> list[str]:
    """A list that gets every log event from now on, those that are not shown too."""
    lines: list[str] = []

    def keep(_: object, level: str, event: Any) -> Any:
        lines.append(json.dumps({"level": level, **event}, default=str))
        return event

    *first, last = structlog.get_config()["processors"]
    structlog.configure(processors=[*first, keep, last])
    return lines


def _bundle(
    setup: Setup, report: Mapping[str, Any], tracebacks: Sequence[str], log: Sequence[str]
) -> Path:
    versions = {"python": sys.version, "platform": platform.platform()}
    versions |= {each.name: each.version for each in distributions()}
    texts = {
        "stages.json": json.dumps(report, indent=1),
        "config.json": json.dumps(setup.settings, indent=1, default=str),
        "versions.json": json.dumps(versions, indent=1),
        "tracebacks.txt": "\n".join(tracebacks),
        "log.jsonl": "\n".join(log),
    }
    # A config may name a variable that does not look like a key's.
    named = [os.environ.get(str(v), "") for k, v in setup.settings.items() if k.endswith("_env")]
    (folder := new_folder(Path("runs/smoke"))).mkdir(parents=True)
    with zipfile.ZipFile(folder / "bundle.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, text in texts.items():
            for key in filter(None, map(str.strip, named)):
                text = text.replace(key, "<key>")
            bundle.writestr(name, redact(text))
    return folder / "bundle.zip"
