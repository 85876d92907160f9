"""Hands a test's own objects to aitai, as plugins named "steered"."""

import functools
import tempfile
from pathlib import Path

import attrs

import aitai
from support import plugins
from support.instant import InstantSandbox

CHOSEN = {f"{table}.name": "steered" for table in ("policy", "backend", "sandbox")}


class Steered:
    def __init__(
        self, policy=None, backend=None, sandbox=None, job_tables=("sft", "trainer.scheduler")
    ):
        self.policy = policy or plugins.ScriptedPolicy()
        self.backend = backend or plugins.InstantBackend()
        self.sandbox = sandbox or InstantSandbox()
        self.plugins, self.job_tables = [plugins, self], job_tables

    @aitai.hookimpl
    def aitai_policy_trainers(self):
        return [aitai.Plugin("steered", "", lambda _: self.policy)]

    @aitai.hookimpl
    def aitai_gpu_backends(self):
        return [aitai.Plugin("steered", "", lambda _: self.backend, job_tables=self.job_tables)]

    @aitai.hookimpl(tryfirst=True)
    def aitai_sandbox_executors(self):
        """The stored runs name `host`."""
        return [aitai.Plugin(name, "", lambda _: self.sandbox) for name in ("steered", "host")]

    @aitai.hookimpl(wrapper=True)
    def aitai_checks(self, subject):
        async def trusted():
            yield aitai.Check("steered", passed=True)

        suites = yield
        return [trusted()] if subject is self.sandbox else suites

    def install(self, monkeypatch, folder):
        """Be found as an installed package is, by commands in this process, for one test."""
        # What is installed is listed once for the process, and that list must not have these.
        aitai.list_plugins("reward")
        (info := folder / "site" / "steered-0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text("Metadata-Version: 2.1\nName: steered\nVersion: 0\n")
        points = "[aitai]\nplugins = support.plugins\nsteered = support.steered:INSTALLED\n"
        (info / "entry_points.txt").write_text(points)
        monkeypatch.setitem(globals(), "INSTALLED", self)
        monkeypatch.syspath_prepend(info.parent)

    def setup(self, settings=None):
        return aitai.load_setup(None, CHOSEN | (settings or {}), plugins=self.plugins)

    def work(self, action, folder, settings=None, family="echo"):
        """The result of `await action(orchestrator, task)`, with the plugins open."""
        setup = self.setup(settings)
        instance = setup.task(family, 0)
        orchestrator = aitai.Orchestrator(setup, [instance], 1)

        async def opened():
            async with orchestrator.open(folder):
                return await action(orchestrator, instance)

        return aitai.block_on(opened())


def validate(files, task, sandbox):
    """The job that `files` make for `task`, or its problems."""
    setup = Steered(sandbox=sandbox).setup()
    instance = setup.task(OneTask(task), 0)
    return aitai.block_on(aitai.Orchestrator(setup, [instance], 1).validate(instance, files))


@attrs.frozen
class OneTask:
    only: aitai.Task

    def task(self, seed, level):
        return self.only


@functools.cache
def first_request(family="echo"):
    """What an agent is first asked: the real brief and the real tools."""
    requests, steered = [], Steered()

    async def sample(request):
        requests.append(request)
        return plugins.turn()

    steered.policy.sample = sample
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        steered.work(lambda o, task: o.play(task, 0, out / "0"), out, family=family)
    return requests[0]
