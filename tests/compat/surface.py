"""Lists all that an installed aitai offers to a program, one fact to a line.

A release is recorded with `python tests/compat/surface.py > tests/compat/COMMIT.txt`. Every line of
every such file must be printed by each later version, which may require less but never more.
"""

import contextlib
import importlib
import importlib.metadata
import inspect
import io
import json
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import attrs

import aitai
import aitai.cli

TESTS = Path(__file__).parents[1]
RUN = ["steps=1", "group_size=2", "tasks.train=[echo]", "tasks.held_out=[echo-2]"]
PLUGINS = ["policy.name=scripted", "backend.name=instant", "sandbox.name=host"]
SETS = " ".join(f"--set {each}" for each in [*RUN, "evaluation.tasks=1", *PLUGINS])
TABLE = "t.csv --input text --target label"
COMMANDS = [
    f"run --dry-run {SETS}",
    f"run --out run {SETS}",
    "status run",
    "episodes run",
    "report run",
    "retro run",
    "compare run",
    "eval run --tasks 1 --dry-run",
    "eval run --tasks 1 --set sandbox.name=host",
    "job new job --family echo",
    f"job check job --family echo {SETS}",
    "job check . --family echo --sandbox host",
    f"job run job --family echo {SETS}",
    f"job noise job --family echo --runs 3 {SETS}",
    "family list",
    "family show triage",
    "family new mine",
    f"family check mine.py {SETS}",
    f"train {TABLE} --dry-run",
    f"train {TABLE} --jobs 0 --model . {SETS}",
    f"doctor {SETS}",
    "plugins",
]


def signature(name, function):
    parameters = inspect.signature(function).parameters.values()
    required = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_KEYWORD]
    yield f"{name} is {'async' if inspect.iscoroutinefunction(function) else 'plain'}"
    yield from (f"{name} requires {each}" for each in required)
    for place, each in enumerate(parameters):
        position = f" at {place}" if each.kind < each.VAR_POSITIONAL else ""
        plain = isinstance(each.default, int | float | str | tuple | None)
        yield f"{name} takes {each.name}{position}"
        if plain:
            yield f"{name} has the default {each.name} = {each.default!r}"


def names(module):
    for name in module.__all__:
        value, path = getattr(module, name), f"{module.__name__}.{name}"
        yield path
        if inspect.isfunction(value) or (inspect.isclass(value) and attrs.has(value)):
            yield from signature(path, value)
        for base in value.__mro__[1:-1] if inspect.isclass(value) else ():
            yield f"{path} is a {base.__name__}"
        for member, each in inspect.getmembers(value) if inspect.isclass(value) else ():
            if member[0] != "_":
                yield f"{path}.{member}"
                if inspect.isfunction(each):
                    yield from signature(f"{path}.{member}", each)


def hooks():
    for name, function in vars(importlib.import_module("aitai.hookspecs")).items():
        if hasattr(function, "aitai_spec"):
            yield from (f"hook {name} gives {p}" for p in inspect.signature(function).parameters)
            yield f"hook {name}"


def command_tree():
    with (
        mock.patch("click.Group.main", autospec=True) as main,
        mock.patch("signal.signal"),
        mock.patch.dict(os.environ),
    ):
        aitai.cli.main()
    return main.call_args.args[0]


def commands(command, path="aitai"):
    yield path
    yield from (f"{path} requires {each.opts[0]}" for each in command.params if each.required)
    for each in command.params:
        # An option that may be repeated may also be given once.
        kinds = (
            ["flag"] if getattr(each, "is_flag", False) else ["one", "many"][: 1 + each.multiple]
        )
        default = each.default if isinstance(each.default, int | str) else None
        yield from (f"{path} {o}: {kind}, default {default}" for o in each.opts for kind in kinds)
        yield from (f"{path} {each.opts[0]} {c}" for c in getattr(each.type, "choices", ()))
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def printed(words):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.suppress(SystemExit):
        command_tree().main([*words.split(), "--json"])
    return [json.loads(line) for line in out.getvalue().splitlines()]


def fields(value, path):
    yield path
    if isinstance(value, dict):
        for key, each in value.items():
            yield from fields(each, f"{path}.{key}")
    for each in value if isinstance(value, list) else ():
        yield from fields(each, f"{path}[]")


def outputs():
    rows = "".join(f"say {n},{'ab'[n % 2]}\n" for n in range(40))
    Path("t.csv").write_text(f"text,label\n{rows}")
    for words in COMMANDS:
        label = words.partition(" --set")[0]
        for document in printed(words):
            yield from fields(document, f"json of {label}: ")


def plugins():
    """Their names and options, and the keys of the config. A default is no promise."""
    offered = {}
    for point in importlib.metadata.entry_points(group="aitai"):
        for hook, function in vars(point.load()).items() if point.dist.name == "aitai" else ():
            if hasattr(function, "aitai_impl") and not inspect.signature(function).parameters:
                offered.setdefault(hook, []).extend(function())
    for hook, found in offered.items():
        for plugin in (each for each in found if isinstance(each, aitai.Plugin)):
            yield f"{hook} offers {plugin.name}"
            for field in attrs.fields(plugin.options):
                yield f"{hook} offers {plugin.name} with {field.name}"
    optional = "budget_usd=1 tasks.models=[a] tasks.seconds=1 episode.compute_seconds=1"
    for algorithm in ("grpo", "risk-seeking", "rest-em"):
        settings = [*optional.split(), "episode.experiments=2", f"algorithm={algorithm}"]
        [plan] = printed(f"run --dry-run {SETS} --set {' --set '.join(settings)}")
        yield from fields(plan["config"], "config")
        yield f"config.algorithm = {plan['config']['algorithm']}"
    for extra in importlib.metadata.metadata("aitai").get_all("Provides-Extra"):
        yield f"extra {extra}"


def surface():
    modules = [aitai, importlib.import_module("aitai.testing")]
    modules += [aitai.cli] if hasattr(aitai.cli, "__all__") else []
    facts = [fact for module in modules for fact in names(module)]
    return sorted({*facts, *hooks(), *commands(command_tree()), *outputs(), *plugins()})


if __name__ == "__main__":
    os.environ["AITAI_HIDDEN_SEED"] = "any"
    sys.path += [str(TESTS), str(TESTS / "support" / "site")]
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        sys.stdout.write("\n".join(surface()) + "\n")
