"""Finds the installed plugins, and calls their hooks."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from importlib.metadata import Distribution, EntryPoint, distributions
from pathlib import Path
from typing import Any

import attrs
import click
import pluggy
import structlog

from aitai import hookspecs
from aitai.errors import ConfigError, suggest
from aitai.hookspecs import Check, Kind, Plugin
from aitai.types.events import Alarm, Event
from aitai.types.policy import Chat
from aitai.types.tasks import TaskKind

log = structlog.get_logger()

HOOKS: Mapping[Kind, str] = {
    "policy_trainer": "aitai_policy_trainers",
    "gpu_backend": "aitai_gpu_backends",
    "sandbox_executor": "aitai_sandbox_executors",
    "task_family": "aitai_task_families",
    "algorithm": "aitai_algorithms",
    "reward": "aitai_rewards",
}
OFFERS: Mapping[str, type] = {
    **dict.fromkeys(HOOKS.values(), Plugin),
    "aitai_commands": click.Command,
    "aitai_defaults": str,
    "aitai_task_kinds": str,
}
"""The hooks that are called once, and what each result is a collection of."""
WATCHERS = ("aitai_event", "aitai_alarms", "aitai_notices")
"""The hooks that only watch. An exception in one is logged, and the work goes on."""


@attrs.frozen
class Origin:
    package: str = "this program"
    version: str = ""
    tryfirst: bool = False


class Registry:
    """A plugin that fails to load, or repeats a name, lands in `faults` and breaks nothing else.

    Hooks are called on the bundled plugins, then on other packages, then on `extra`. The first to
    offer a name keeps it, so only a hook marked `tryfirst` can replace a bundled plugin.
    """

    def __init__(self, extra: Iterable[object] = ()) -> None:
        self._manager = pluggy.PluginManager("aitai")
        self._manager.add_hookspecs(hookspecs)
        self._origins: dict[int, Origin] = {}
        self.faults: list[str] = []
        self.paths: dict[str, Path] = {}
        """The file behind each path in a plugin's name. A run's own copy may stand in for it."""
        self._found: dict[tuple[Kind, str], Plugin[Any] | None] = {}
        # pluggy calls first what was registered last.
        for module in reversed(list(extra)):
            self._register(module, Origin())
        for point, dist in self._entry_points():
            with self._isolated(f"The plugin {point.value} of {dist.name} failed to load"):
                self._register(point.load(), Origin(dist.name, dist.version))
        self.plugins = {kind: self._by_name(kind) for kind in HOOKS}
        self.commands = [each for offers in self._call("aitai_commands") for each in offers]
        self.defaults: dict[str, Any] = {"sandbox.name": "auto"}
        for table in reversed(self._call("aitai_defaults")):
            self.defaults |= table
        self.task_kinds: Mapping[str, TaskKind] = ChainMap(*self._call("aitai_task_kinds"))

    def _entry_points(self) -> list[tuple[EntryPoint, Distribution]]:
        """Package by package, since any package's list of them may be damaged."""
        found: dict[str, tuple[EntryPoint, Distribution]] = {}
        for dist in distributions():
            try:
                points = dist.entry_points.select(group="aitai")
            except (TypeError, ValueError):
                self.faults.append(f"The entry_points.txt of {dist.name} is damaged. Reinstall it.")
                continue
            for point in points:
                found.setdefault(f"{dist.name} {point.name}", (point, dist))
        return sorted(
            found.values(), key=lambda e: (e[1].name != "aitai", e[0].value), reverse=True
        )

    @contextlib.contextmanager
    def _isolated(self, failure: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            cause = f"{type(error).__name__}: {error}"
            self.faults.append(f"{failure} ({cause}). Upgrade or uninstall it.")

    def _register(self, module: object, origin: Origin) -> None:
        """Take all of a module's hooks, or on a fault none."""
        try:
            self._manager.register(module)
            self._manager.check_pending()
            for caller in self._manager.get_hookcallers(module) or ():
                for hook in caller.get_hookimpls():
                    if hook.plugin is module and not (hook.wrapper or hook.hookwrapper):
                        self._guard(caller.name, hook, attrs.evolve(origin, tryfirst=hook.tryfirst))
        except BaseException:
            if self._manager.is_registered(module):
                self._manager.unregister(module)
            raise

    def _guard(self, name: str, hook: Any, origin: Origin) -> None:
        """In pluggy one failing hook stops the rest, and no result says which package gave it."""
        if name in WATCHERS:
            hook.function = functools.partial(_observe, hook.plugin_name, hook.function)
        elif name in OFFERS:
            offers = _offers(name, hook.function())
            self._origins |= dict.fromkeys(map(id, offers), origin)
            hook.function = lambda: offers

    def _call(self, name: str) -> list[Any]:
        caller = getattr(self._manager.hook, name)
        wrappers = [each for each in caller.get_hookimpls() if each.wrapper or each.hookwrapper]
        with self._isolated(f"A wrapper of {name} in {[w.plugin_name for w in wrappers]} failed"):
            return [_offers(name, each) for each in caller()]
        return list(self._manager.subset_hook_caller(name, [w.plugin for w in wrappers])())

    def _by_name(self, kind: Kind) -> dict[str, Plugin[Any]]:
        plugins: dict[str, Plugin[Any]] = {}
        for plugin in (each for offers in self._call(HOOKS[kind]) for each in offers):
            first = plugins.setdefault(plugin.name, plugin)
            if first is not plugin and not self.origin(first).tryfirst:
                self.faults.append(
                    f"{self.origin(plugin).package} offers a second {kind} named {plugin.name}; "
                    f"the one from {self.origin(first).package} is used. Rename or uninstall one."
                )
        return plugins

    def origin(self, plugin: Plugin[Any]) -> Origin:
        return self._origins.get(id(plugin), Origin("a wrapper"))

    def get(self, kind: Kind, name: str) -> Plugin[Any]:
        if name not in self.plugins[kind] and not self._found.get((kind, name)):
            find = self._manager.hook.aitai_find_plugin
            self._found[kind, name] = find(kind=kind, name=name, locate=self._locate)
        if not (plugin := self.plugins[kind].get(name) or self._found[kind, name]):
            hint = " ".join([suggest(name, self.plugins[kind]), *self.faults])
            which = f"named {name!r}" if name else "in the config, and no plugin offers a default"
            raise ConfigError(f"There is no {kind.replace('_', ' ')} {which}. {hint}")
        return plugin

    def families(self, names: Iterable[str]) -> tuple[str, ...]:
        """With each name that stands for several families replaced by those."""
        return tuple(e for name in names for e in self.get("task_family", name).members or [name])

    def _locate(self, path: str) -> Path:
        return self.paths.setdefault(path, Path(path).expanduser().absolute())

    async def checks(self, kind: Kind, subject: Any, quick: bool = False) -> AsyncIterator[Check]:
        """What every plugin's tests say of `subject`. That there is no test is a failure."""
        tested = False
        for suite in self._manager.hook.aitai_checks(kind=kind, subject=subject, quick=quick):
            async for check in suite:
                tested = True
                yield check
        if not tested:
            yield Check("plugins", False, " ".join([f"No plugin tests a {kind}.", *self.faults]))

    def collect(self, hook: str, **arguments: Any) -> list[Any]:
        """What all the plugins give for a hook, in one list."""
        return [each for found in getattr(self._manager.hook, hook)(**arguments) for each in found]

    def brief(self, **arguments: Any) -> Chat:
        if not (messages := self._manager.hook.aitai_brief(**arguments)):
            raise ConfigError(
                " ".join(["No plugin briefs the agent. Reinstall aitai.", *self.faults])
            )
        return tuple(messages)

    def model_writer(self, folder: Path) -> hookspecs.WriteModel | None:
        writer: hookspecs.WriteModel | None = self._manager.hook.aitai_export(folder=folder)
        return writer

    def alarms(self, **arguments: Any) -> list[Alarm]:
        found = _observe("a wrapper", lambda: self.collect("aitai_alarms", **arguments))
        return [each for each in found or () if isinstance(each, Alarm)]

    def emit(self, event: Event) -> None:
        _observe("a wrapper", lambda: self._manager.hook.aitai_event(event=event))


def _offers(hook: str, result: Any) -> Any:
    offers = dict(result or {}) if OFFERS[hook] is str else list(result or ())
    if not all(isinstance(each, OFFERS[hook]) for each in offers):
        raise TypeError(f"{hook} must return a list of {OFFERS[hook].__name__} objects")
    return offers


def _observe(plugin: str, observer: Callable[..., Any], *arguments: object) -> Any:
    try:
        return observer(*arguments)
    except (Exception, SystemExit) as error:
        log.warning("observer failed", plugin=plugin, error=repr(error))
        return None


@functools.cache
def installed() -> Registry:
    return Registry()
