"""Runs the real loop and store in this process, on plugins that a test can steer."""

import asyncio

import attrs

import aitai
from aitai.registry import Registry
from aitai.run.start import load_config, train
from aitai.run.status import read_status
from aitai.store.reader import RunReader
from support import plugins
from support.cli import sets
from support.instant import InstantSandbox


class Harness:
    def __init__(self, folder):
        self.folder, self.events = folder, []
        self.policy, self.backend = plugins.ScriptedPolicy(), plugins.InstantBackend()
        self.registry = Registry()
        self.registry.add(plugins)
        self.registry.add(self)

    @aitai.hookimpl
    def aitai_policy_trainers(self):
        return [aitai.Plugin("steered", "", lambda _: self.policy)]

    @aitai.hookimpl
    def aitai_gpu_backends(self):
        return [aitai.Plugin("steered", "", lambda _: self.backend)]

    @aitai.hookimpl
    def aitai_event(self, event):
        self.events.append(event)

    def run(self, settings=None, *, resume=False):
        chosen = {"policy.name": "steered", "backend.name": "steered", "sandbox.name": "host"}
        settings = ({} if resume else plugins.QUICK | chosen | {"group_size": 4}) | (settings or {})
        hosts = self.registry.entries["sandbox_executor"]
        instant = aitai.Plugin("host", "", lambda _: InstantSandbox())
        hosts["host"] = attrs.evolve(hosts["host"], plugin=instant)
        resumed = self.folder if resume else None
        config = load_config(None, sets(settings)[1::2], self.registry, resumed)
        asyncio.run(train(config, self.folder, self.registry, resume=resume))
        return self.status

    @property
    def status(self):
        return read_status(self.folder)

    @property
    def episodes(self):
        with RunReader(self.folder) as run:
            return {each.id: each for each in run.episodes()}

    def before(self, plugin, method, action):
        """Call `action` with the argument of each call of a plugin's method. It may be async."""
        original = getattr(plugin, method)

        async def wrapper(argument):
            if asyncio.iscoroutine(result := action(argument)):
                await result
            return await original(argument)

        setattr(plugin, method, wrapper)
