"""Finds the installed plugins, and creates them by name."""

import functools
from collections.abc import Mapping
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Literal

import attrs
import click
import pluggy
import structlog

from aitai import family_file, hookspecs
from aitai.errors import ConfigError, suggest
from aitai.events import Event
from aitai.hookspecs import Plugin
from aitai.options import structure
from aitai.tasks import Family

log = structlog.get_logger()

Kind = Literal["policy_trainer", "gpu_backend", "sandbox_executor", "task_family"]
HOOKS: Mapping[Kind, str] = {
    "policy_trainer": "aitai_policy_trainers",
    "gpu_backend": "aitai_gpu_backends",
    "sandbox_executor": "aitai_sandbox_executors",
    "task_family": "aitai_task_families",
}
TABLES: Mapping[Kind, str] = {
    "policy_trainer": "policy",
    "gpu_backend": "backend",
    "sandbox_executor": "sandbox",
    "task_family": "tasks",
}


@attrs.frozen
class Entry:
    plugin: Plugin[Any]
    package: str
    version: str


class Registry:
    """A plugin that fails to load, or repeats a name, lands in `faults` and breaks nothing else."""

    def __init__(self) -> None:
        self._manager = pluggy.PluginManager("aitai")
        self._manager.add_hookspecs(hookspecs)
        self.entries: dict[Kind, dict[str, Entry]] = {kind: {} for kind in HOOKS}
        self.commands: list[click.Command] = []
        self.faults: list[str] = []
        found = [(point, point.dist) for point in entry_points(group="aitai") if point.dist]
        # The bundled plugins go first, so that no other package can take their names.
        for point, dist in sorted(found, key=lambda each: (each[1].name != "aitai", each[0].value)):
            try:
                self.add(point.load(), dist.name, dist.version)
            except (Exception, SystemExit) as error:
                self.faults.append(
                    f"The plugin {point.value} of {dist.name} failed to load "
                    f"({type(error).__name__}: {error}). Upgrade or uninstall {dist.name}."
                )

    def add(self, module: object, package: str = "", version: str = "") -> None:
        """Register an object that implements hooks: all of them, or on a fault none."""
        try:
            self._manager.register(module)
            self._manager.check_pending()
            commands = self._offers(module, "aitai_commands", click.Command)
            offers = {kind: self._offers(module, hook, Plugin) for kind, hook in HOOKS.items()}
        except BaseException:
            if self._manager.is_registered(module):
                self._manager.unregister(module)
            raise
        self.commands += commands
        for kind, plugins in offers.items():
            for plugin in plugins:
                entry = Entry(plugin, package, version)
                first = self.entries[kind].setdefault(plugin.name, entry)
                if first is not entry:
                    self.faults.append(
                        f"{package} offers a second {kind} named {plugin.name}; the one from "
                        f"{first.package} is used. Rename or uninstall one of them."
                    )

    def _offers(self, module: object, hook: str, wanted: type) -> list[Any]:
        found = getattr(self._manager.hook, hook).get_hookimpls()
        offers = [offer for i in found if i.plugin is module for offer in i.function() or ()]
        if not all(isinstance(each, wanted) for each in offers):
            raise TypeError(f"{hook} must return a list of {wanted.__name__} objects")
        return offers

    def get(self, kind: Kind, name: str) -> Plugin[Any]:
        if kind == "task_family" and name.endswith(".py"):
            return family_file.load(Path(name).absolute())
        if name not in self.entries[kind]:
            hint = " ".join([suggest(name, self.entries[kind]), *self.faults])
            raise ConfigError(f"There is no {kind.replace('_', ' ')} named {name!r}. {hint}")
        return self.entries[kind][name].plugin

    def options(self, kind: Kind, name: str, table: Mapping[str, Any]) -> Any:
        return structure(table, self.get(kind, name).options, TABLES[kind])

    def create(self, kind: Kind, name: str, table: Mapping[str, Any] | None = None) -> Any:
        plugin = self.get(kind, name)
        options = self.options(kind, name, table or {})
        if reason := plugin.unavailable():
            raise ConfigError(f"The {kind.replace('_', ' ')} {name} cannot run here. {reason}")
        return plugin.create(options)

    def family(self, name: str) -> Family:
        family: Family = self.create("task_family", name)
        return family

    def emit(self, event: Event) -> None:
        for observer in self._manager.hook.aitai_event.get_hookimpls():
            try:
                observer.function(*[event for _ in observer.argnames])
            except (Exception, SystemExit) as error:
                log.warning("observer failed", plugin=observer.plugin_name, error=repr(error))


@functools.cache
def installed() -> Registry:
    return Registry()
