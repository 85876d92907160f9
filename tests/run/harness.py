"""Runs the real loop and store in this process, on plugins that a test can steer."""

import asyncio

import aitai
from support import plugins
from support.steered import CHOSEN, Steered


class Harness(Steered):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.events = folder, []

    @aitai.hookimpl
    def aitai_event(self, event):
        self.events.append(event)

    def run(self, settings=None, *, resume=False):
        settings = ({} if resume else plugins.QUICK | CHOSEN | {"group_size": 4}) | (settings or {})
        return aitai.train_agent(
            out=self.folder, settings=settings, resume=resume, plugins=self.plugins
        )

    @property
    def status(self):
        return aitai.read_status(self.folder)

    @property
    def episodes(self):
        return {each.id: each for each in aitai.read_run(self.folder).episodes}

    def before(self, plugin, method, action):
        """Call `action` with the argument of each call of a plugin's method. It may be async."""
        original = getattr(plugin, method)

        async def wrapper(argument):
            if asyncio.iscoroutine(result := action(argument)):
                await result
            return await original(argument)

        setattr(plugin, method, wrapper)
