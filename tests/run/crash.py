"""Kills a real orchestrator, with real tiny models, at chosen points, and resumes it each time.

The tests take a few points. For many: `python -m run.crash 60` from the tests' folder.
"""

import collections
import functools
import json
import os
import pkgutil
import random
import signal
import sys
import tempfile
from pathlib import Path

import attrs
import psutil

from aitai import cli, read_run, read_status
from support import plugins
from support.cli import FORKS, sets
from support.waiting import assert_gone

# For each phase: functions, and up to which of its calls a kill may wait.
POINTS = {
    "sampling": {
        "aitai_local.agent.guide:PatternGuide.allowed": 40,
        "aitai.job.channel:Taskset.__init__": 3,
        "aitai.episode.play:write_folder": 3,
        "aitai.store.writer:RunWriter.save_draft": 3,
    },
    "training": {
        "aitai_local.inner.training:grpo.accumulate": 8,
        "aitai.job.runner:check_adapter": 2,
    },
    "scoring": {
        "aitai_local.inner.training:answer": 3,
        "aitai.store.writer:RunWriter.save_episode": 2,
    },
    "updating": {"aitai_local.agent.policy:LocalPolicy._update": 1},
    "checkpointing": {
        "aitai_local.agent.policy:torch.save": 1,
        "aitai.store.writer:_flush": 5,
        "aitai.store.writer:RunWriter.finish_step": 1,
        "aitai.store.writer:RunWriter.prune": 1,
    },
}


def arm(target, calls, after, note):
    module, _, path = target.partition(":")
    parent, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    original, seen = getattr(owner, name), []

    def die():
        note.write_text(json.dumps([each.pid for each in psutil.Process().children(True)]))
        os.kill(os.getpid(), signal.SIGKILL)

    @functools.wraps(original)
    def wrapper(*arguments, **options):
        seen.append(None)
        if len(seen) == calls and not after:
            die()
        result = original(*arguments, **options)
        return die() if len(seen) == calls else result

    setattr(owner, name, wrapper)


def orchestrator(arguments, point, log, place):
    os.chdir(place)
    with log.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    if point:
        arm(*point, log.with_suffix(".children"))
    sys.path.append(str(Path(plugins.__file__).with_name("site")))
    sys.argv = ["aitai", *arguments]
    cli.main()


def live(folder, model, point=None):
    """One life of the run in `folder`. True if it was killed."""
    # The agent reads the model's name, so a temporary path in it would change every episode.
    place, model = os.path.split(model)
    settings = plugins.QUICK | {"policy.name": "local", "backend.name": "local", "steps": 3}
    settings |= {"policy.model": model, "tasks.models": [model], "policy.lr": 0.01}
    settings |= {"group_size": 3}
    arguments = [
        "run",
        "--out",
        str(folder),
        *(["--resume"] if folder.exists() else sets(settings)),
    ]
    log = folder.with_suffix(".log")
    process = FORKS.Process(target=orchestrator, args=(arguments, point, log, place))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL), log.read_text()
    if process.exitcode:
        assert read_status(folder).state == "crashed"
        assert_gone(json.loads(log.with_suffix(".children").read_text()))
    return bool(process.exitcode)


def outcome(folder):
    """All that a crash must not change. Only times, and what was reused, may differ."""
    run = read_run(folder)
    files = [*folder.glob("episodes/**/*.*"), *folder.glob("checkpoints/*/adapter_model.*")]
    return {
        "state": run.state,
        "updates": run.updates,
        "episodes": [
            attrs.evolve(e, job=attrs.evolve(e.job, seconds=None, reused=False))
            for e in run.episodes
        ],
        "files": {str(each.relative_to(folder)): each.read_bytes() for each in files},
    }


def crash_and_resume(folder, model, rng, phases):
    """Kill the run once in each phase, while it lasts. Gives the phases in which it was killed."""
    killed = []
    for phase in phases:
        target, calls = rng.choice(list(POINTS[phase].items()))
        if not live(folder, model, (target, rng.randint(1, calls), rng.random() < 0.5)):
            return killed
        killed.append(phase)
    live(folder, model)
    return killed


def main(wanted):
    from support import tiny

    with tempfile.TemporaryDirectory() as scratch:
        model = tiny.make_models(Path(scratch))["llama"]
        live(Path(scratch, "whole"), model)
        expected, kills = outcome(Path(scratch, "whole")), collections.Counter()
        for seed in range(wanted):
            rng, folder = random.Random(seed), Path(scratch, f"run-{seed}")
            kills.update(crash_and_resume(folder, model, rng, rng.choices(list(POINTS), k=8)))
            assert outcome(folder) == expected, f"seed {seed} ended differently"
            sys.stdout.write(f"{seed + 1} runs ended the same, after kills in {dict(kills)}\n")
            if kills.total() >= wanted:
                break


if __name__ == "__main__":
    main(int(sys.argv[1]))
