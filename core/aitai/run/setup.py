"""What a command is asked to work with: a checked config, its plugins and the agent's weights."""

import itertools
import os
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import structlog

from aitai import logs
from aitai.config import run as configs
from aitai.config.options import structure, unstructure
from aitai.config.run import PLUGIN_TABLES, Choice, Config, Settings
from aitai.episode.research import compute_budget
from aitai.episode.tools import offered
from aitai.errors import AitaiError, ConfigError, suggest
from aitai.hookspecs import Check, Kind, Plugin
from aitai.registry import Registry
from aitai.sandbox.choose import first_fault, strongest
from aitai.store import inputs
from aitai.store.reader import DATABASE, RunReader
from aitai.tasks.guard import require_sound
from aitai.tasks.instance import TaskInstance
from aitai.types.method import RewardFunction
from aitai.types.policy import Chat, Tool
from aitai.types.sandbox import SandboxExecutor
from aitai.types.tasks import PLAIN, Family
from aitai.types.tools import ExtraTool

log = structlog.get_logger()

StrPath = str | os.PathLike[str]

INHERITED = ("policy", "backend", "tasks", "episode", "reward")
"""Not the seed, so that any two agents meet the same tasks; nor the budget, nor the sandbox."""
RESUMABLE = ("budget_usd", "patience", "keep", "sandbox")


@attrs.frozen
class Setup:
    """What `load_setup` gives. Its `config` and `registry` are private to aitai."""

    config: Config
    registry: Registry
    checkpoint: Path | None = None
    first_checkpoint: Path | None = None
    """That of the run that is resumed or scored, which holds the weights that it began with."""
    agents_own: Collection[str] = ()
    """The keys that came with the agent, as a search brings its number of experiments."""
    _sound: set[str] = attrs.field(factory=set, init=False, eq=False)

    @property
    def settings(self) -> Mapping[str, Any]:
        """Every config key that has a value, in dotted form, such as "policy.lr"."""
        return configs.to_keys(self.config)

    @property
    def resumable(self) -> list[str]:
        """The keys and tables that alter no result so far."""
        return [*RESUMABLE, *(f"{key}.{o}" for key, each in self.chosen() for o in each.resumable)]

    @property
    def fixed_settings(self) -> dict[str, Any]:
        """Those that a resume may not change."""
        free = tuple(f"{each}." for each in self.resumable)
        return {key: each for key, each in self.settings.items() if not f"{key}.".startswith(free)}

    @property
    def config_table(self) -> Mapping[str, Any]:
        """The same in nested tables, as a TOML file has them."""
        return configs.to_table(self.config)

    @property
    def agent(self) -> str:
        """The agent, in a few words: the `label` of its options, if they have one."""
        policy = self.config.policy
        options: Any = structure(policy.options, self.plugin("policy_trainer", policy.name).options)
        if label := getattr(options, "label", None):
            return str(label)
        weights = self.checkpoint or policy.options.get("adapter")
        mode = policy.options.get("mode")
        parts = [policy.options.get("model"), f"on {policy.name}", weights and f"from {weights}"]
        return " ".join(str(each) for each in parts if each) + (f", {mode} mode" if mode else "")

    async def doctor(self) -> AsyncIterator[Check]:
        """Whether every plugin loaded, and what the chosen ones find of this machine."""
        faults = self.registry.faults
        yield Check("plugins", not faults, " ".join(faults) or "All loaded.")
        for table, plugin in self.chosen():
            if plugin.doctor and not plugin.unavailable():
                options: Any = structure(getattr(self.config, table).options, plugin.options)
                async for check in plugin.doctor(options):
                    yield check

    def chosen(self) -> Iterator[tuple[str, Plugin[Any]]]:
        for table, kind in PLUGIN_TABLES.items():
            if (name := getattr(self.config, table).name) not in ("", "auto"):
                yield table, self.registry.get(kind, name)

    @property
    def imported_files(self) -> list[Path]:
        """The modules that the config's own Python files import from beside them."""
        families = (*self.config.tasks.train, *self.config.tasks.held_out)
        used = [self.plugin("task_family", each) for each in dict.fromkeys(families)]
        return [p for each in (*used, *(each for _, each in self.chosen())) for p in each.files]

    def plugin(self, kind: Kind, name: str) -> Plugin[Any]:
        """A plugin by the name that a config would give it."""
        return self.registry.get(kind, name)

    def task(
        self, family: str | Family, seed: int, *, name: str = "", secret: str | None = None
    ) -> TaskInstance:
        """A task under the config's level, kinds and limits.

        `name` labels the family in results. The hidden items are drawn from it, the seed and
        `secret`, which by default comes from the user's private key. A family that is given by
        name is refused at its first task, unless its scorer tells its answers from junk.
        """
        tables = self.plugin("gpu_backend", self.config.backend.name).job_tables
        given = self.config, secret, self.registry.task_kinds, tables
        if not isinstance(family, str):
            return TaskInstance(family, name, seed, *given)
        made = create(self.registry, "task_family", family, {})
        instance = TaskInstance(made, name or family, seed, *given)
        if family not in self._sound:
            require_sound(instance.family, instance.sample)
            self._sound.add(family)
        return instance

    @property
    def train_families(self) -> Sequence[str]:
        """Each once, though the config may repeat one to give it more turns."""
        if not (families := list(dict.fromkeys(self.config.tasks.train))):
            fix = "tasks.train is empty. Name a family from `aitai family list`."
            raise ConfigError(" ".join([fix, *self.registry.faults]))
        return families

    def first_tasks(self) -> list[TaskInstance]:
        """One of each training family, then of each held-out one, which must be none of those."""
        tasks, listed = self.config.tasks, self.registry.plugins["task_family"].keys()
        train, held_out = (
            [self.task(f, 0) for f in each] for each in (self.train_families, tasks.held_out)
        )
        for one, other in itertools.product(train, held_out):
            if not {one.name, other.name} <= listed and one.fingerprint == other.fingerprint:
                raise ConfigError(
                    f"{one.name} in tasks.train and {other.name} in tasks.held_out make the same "
                    "tasks. A held-out family is never trained on: remove one of them."
                )
        return train + held_out

    def prompt(self, instance: TaskInstance, reward: RewardFunction | None = None) -> Chat:
        """The messages with which an episode on this task starts."""
        return self.registry.brief(
            task=instance.task,
            settings=self.settings,
            reward=reward or self.create("reward"),
            compute_seconds=compute_budget(instance.task, self.config.episode),
        )

    @property
    def tools(self) -> tuple[Tool, ...]:
        """The tools that the agent has in an episode."""
        return tuple(offered(self.config.episode, extra_tools(self).values()).values())

    def create(self, table: str) -> Any:
        """The object of the plugin that a table of the config, such as "backend", chooses."""
        choice = getattr(self.config, table)
        options = {**choice.options, **(self._own_start() if table == "policy" else {})}
        return create(self.registry, PLUGIN_TABLES[table], choice.name, options)

    def _own_start(self) -> dict[str, str]:
        """The weights that the config names may have moved or changed since the run began."""
        if not self.first_checkpoint:
            return {}
        key = self.plugin("policy_trainer", self.config.policy.name).starts_from
        is_set = key in self.config.policy.options
        return {key: str(self.first_checkpoint)} if key and is_set else {}

    async def sandbox(self) -> tuple[str, SandboxExecutor]:
        """The config's executor, which has passed the quick checks, and its name."""
        if (name := self.config.sandbox.name) == "auto":
            return await strongest(self.registry)
        sandbox = self.create("sandbox")
        if getattr(sandbox, "unconfined", False):
            log.warning("no sandbox: job code can read your files and keys", sandbox=name)
        elif fault := await first_fault(self.registry, sandbox):
            raise AitaiError(f"The sandbox {name} does not work here. {fault} Choose another.")
        return name, sandbox


def load_setup(
    config: StrPath | None = None,
    settings: Settings | None = None,
    *,
    agent: StrPath | None = None,
    inherit: Collection[str] = INHERITED,
    plugins: Iterable[object] = (),
    defaults: Mapping[str, Any] | None = None,
) -> Setup:
    """Read a config file, apply `settings` to it, and check the result against the plugins.

    `agent` is a run, one of its checkpoints, or a path or URL that a policy plugin can open. A run
    lends the tables named in `inherit`, and the config and the settings go over those.
    `defaults` replace the usual ones.
    """
    registry = _registry(plugins)
    table, found = _locate(os.fspath(agent), inherit, registry) if agent else ({}, {})
    if not (given := configs.read_table(config)) and config:
        log.warning("the config sets nothing, so the defaults are used", file=config)
    merged = _merged(table, configs.override(given, settings or ()))
    own, policy = table.get("policy"), merged.get("policy")
    if own and not (isinstance(policy, dict) and policy["name"] == own["name"]):
        raise ConfigError(f"{agent} uses the policy {own['name']}. Leave out policy.name.")
    setup = Setup(_resolve(merged, registry, defaults), registry, **found)
    start = {f"policy.{key}": value for key, value in setup._own_start().items()}
    for _, plugin in setup.chosen():
        if conflict := plugin.conflict({**setup.settings, **start}):
            raise ConfigError(conflict)
    return setup


def run_setup(
    config: StrPath | None, settings: Settings | None, plugins: Iterable[object] = ()
) -> Setup:
    """The setup for a new run."""
    return load_setup(config, settings, plugins=plugins, defaults=configs.RUN_DEFAULTS)


def resumed_setup(
    run: Path, config: StrPath | None, settings: Settings | None, plugins: Iterable[object] = ()
) -> Setup:
    """The setup for going on with a run: its stored config, with the changes that are allowed."""
    registry = _registry(plugins)
    with RunReader(run) as store:
        if store.fact("evaluation") or (store.count_episodes() and not store.checkpoint()):
            raise ConfigError(f"{run} is not from `aitai run`. Give the command that made it.")
        stored, done = configs.to_table(store.config()), store.steps_done()
        registry.paths, first = inputs.paths(store), store.first_checkpoint()
    old = Setup(_resolve(stored, registry), registry)
    # What a file leaves out stays as the run has it, even if the default has changed.
    table = _merged(stored, configs.read_table(config))
    new = Setup(_resolve(configs.override(table, settings or ()), registry), registry)
    if new.config.steps < done == old.config.steps:
        log.warning("the run has taken more steps than that already", steps=done)
        new = Setup(attrs.evolve(new.config, steps=done), registry)
    before, after = old.fixed_settings, new.fixed_settings
    before["steps"] = max(before["steps"], after["steps"])
    refused = [
        f"\n  {key}: {before.get(key)!r} -> {after.get(key)!r}"
        for key in {**before, **after}
        if before.get(key) != after.get(key)
    ]
    if refused:
        raise ConfigError(
            f"A resume may raise steps, and change {', '.join(old.resumable)}. Undo these, or "
            f"start a new run:{''.join(refused)}"
        )
    return attrs.evolve(new, first_checkpoint=first)


def extra_tools(setup: Setup) -> dict[str, ExtraTool]:
    """The tools that plugins offer, by name. The first to offer a name keeps it."""
    found: dict[str, ExtraTool] = {}
    for each in setup.registry.collect("aitai_tools", settings=setup.settings):
        found.setdefault(each.tool.name, each)
    return {name: each for name, each in found.items() if each.calls}


def _merged(tables: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of `over` replace those of `tables`, table by table."""
    result = dict(tables)
    for key, value in over.items():
        old: Any = {"name": name} if isinstance(name := result.get(key), str) else name
        # The options of one plugin mean nothing to another.
        are_tables = isinstance(old, dict) and isinstance(value, dict)
        alike = are_tables and value.get("name") in (None, old.get("name"))
        result[key] = old | value if alike else value
    return result


def _registry(plugins: Iterable[object]) -> Registry:
    if not structlog.is_configured():
        logs.configure()
    return Registry(plugins)


def create(registry: Registry, kind: Kind, name: str, table: Mapping[str, Any]) -> Any:
    plugin = registry.get(kind, name)
    key = next((key for key, each in PLUGIN_TABLES.items() if each == kind), "tasks")
    options: Any = structure(table, plugin.options, key)
    if reason := plugin.unavailable():
        raise ConfigError(f"The {kind.replace('_', ' ')} {name} cannot run here. {reason}")
    return plugin.create(options)


def _resolve(
    table: Mapping[str, Any], registry: Registry, defaults: Mapping[str, Any] | None = None
) -> Config:
    """Check a config against the plugins, and spell out the defaults of their options."""
    config = configs.from_table(table, {**registry.defaults, **(defaults or {})})
    train, held_out = map(registry.families, (config.tasks.train, config.tasks.held_out))
    try:
        tasks = attrs.evolve(config.tasks, train=train, held_out=held_out)
    except ValueError as error:
        raise ConfigError(str(error)) from error
    config = attrs.evolve(config, tasks=tasks)
    for name in config.tasks.kinds:
        if name not in (known := [PLAIN, *registry.task_kinds]):
            raise ConfigError(f"There is no kind of task named {name!r}. {suggest(name, known)}")
    choices: dict[str, Any] = {}
    for key, kind in PLUGIN_TABLES.items():
        choice = getattr(config, key)
        if not (choice.name or choice.options):
            # No plugin offers a default. That is an error only for a command that needs one.
            continue
        if (key, choice.name) != ("sandbox", "auto"):
            plugin = registry.get(kind, choice.name)
            given = {**plugin.defaults(configs.to_keys(config)), **choice.options}
            options: Any = structure(given, plugin.options, key)
            choices[key] = Choice(choice.name, unstructure(options))
        elif choice.options:
            raise ConfigError(
                f"sandbox.{next(iter(choice.options))} needs a named executor: set sandbox.name."
            )
    return attrs.evolve(config, **choices)


def _locate(
    place: str, inherit: Collection[str], registry: Registry
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The tables of the config that an agent brings, and its fields of `Setup`."""
    path = Path(place).resolve()
    # Unlike pathlib's, these tests take a URL or a command that is too long to be a path.
    run = path.parents[1] if path.parent.name == "checkpoints" and os.path.isdir(path) else path  # noqa: PTH112
    if os.path.isfile(run / DATABASE):  # noqa: PTH113
        with RunReader(run) as store:
            stored = configs.to_table(store.config())
            checkpoint = store.checkpoint() if run == path else path
            registry.paths, first = inputs.paths(store), store.first_checkpoint()
        if checkpoint is None or not checkpoint.is_dir():
            raise ConfigError(f"The run {place} has no checkpoint. Resume it, or give another.")
        found = {"checkpoint": checkpoint, "first_checkpoint": first}
        return {key: stored[key] for key in inherit}, found
    for name, plugin in registry.plugins["policy_trainer"].items():
        if plugin.opens and (options := plugin.opens(place)) is not None:
            keys = {key if "." in key else f"policy.{key}": each for key, each in options.items()}
            return configs.override({"policy": {"name": name}}, keys), {"agents_own": tuple(keys)}
    raise ConfigError(
        f"{place} is not an agent. Give a run's folder, one of its checkpoints, a PEFT adapter's "
        "folder with its adapter_config.json, the http(s) URL of a chat server, command:PROGRAM, "
        "or a name from docs/agents.md, such as builtin:trained."
    )
