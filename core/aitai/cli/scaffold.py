"""The files of a new family or plugin."""

import re
from pathlib import Path

from aitai.errors import ConfigError

TEMPLATES = Path(__file__).with_name("templates")
PROJECT = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "{module}"
version = "0.1.0"
dependencies = ["aitai", "attrs"]

[project.entry-points.aitai]
{module} = "{module}"

[tool.hatch.build]
only-include = ["{module}.py"]
"""
TEST = """\
import aitai.testing
import {module}
{constants}

def test_it_keeps_the_contract():
    [plugin] = {module}.aitai_{hook}()
    aitai.testing.check_{kind}({arguments})
"""
MAKE = "lambda: plugin.create(plugin.options())"
ARGUMENTS = {
    "gpu_backend": f"\n        {MAKE}, model=MODEL, job_tables=plugin.job_tables\n    ",
    "policy_trainer": "lambda: plugin.create(plugin.options(model=MODEL)), model=MODEL",
    "sandbox_executor": MAKE,
    "task_family": MAKE,
}
OFFER = """
@hookimpl
def aitai_task_families() -> list[Plugin[Family]]:
    return [Plugin("template", "Pick a word of one kind.", lambda _: Template())]
"""


def family_file(name: str) -> str:
    return _named(_template("task_family"), name, "Family")


def package(name: str, kind: str) -> dict[str, str]:
    """By their names. Its test passes as it is."""
    source = _template(kind)
    if kind == "task_family":
        source = source.replace("family = Template()\n", OFFER.lstrip())
        source = source.replace("Limits, Task\n", "Limits, Plugin, Task, hookimpl\n")
    module = f"aitai_{name.lower().replace('-', '_')}"
    model = '\nMODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"\n' * ("MODEL" in ARGUMENTS[kind])
    hook = f"{kind}s".replace("ys", "ies")
    return {
        "pyproject.toml": PROJECT.format(module=module),
        f"{module}.py": _named(source, name, kind.partition("_")[2].capitalize()),
        f"test_{module}.py": TEST.format(
            module=module, constants=model, hook=hook, kind=kind, arguments=ARGUMENTS[kind]
        ),
    }


def _template(kind: str) -> str:
    return (TEMPLATES / f"{kind}.py").read_text("utf-8")


def _named(source: str, name: str, suffix: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]*", name):
        what = "family" if suffix == "Family" else "plugin"
        raise ConfigError(f"Name a {what} with letters, digits and hyphens, not {name!r}.")
    words = "".join(part.capitalize() for part in re.split("[_-]", name))
    return source.replace("Template", words + suffix).replace('"template"', f'"{name}"')
