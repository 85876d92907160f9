"""Tests go through public names, so that the code behind those can change freely."""

import ast
import re
from pathlib import Path

TESTS = Path(__file__).parent
PUBLIC = ("aitai.cli", "aitai.testing")
INSIDERS = {
    "agent/test_data.py": "the code that a lesson gives for each fault of messy data",
    "local/naive.py": "the textbook update, to which the fast one must be equal",
    "local/test_cores.py": "the sharing of cores between jobs",
    "local/test_inner.py": "the inner loop's arithmetic",
    "local/test_kernel_cache.py": "the cache of compiled kernels",
    "local/test_native.py": "the CPU kernels' arithmetic",
    "local/test_policy.py": "the agent's grammar and chat template",
    "local/test_supervised.py": "the supervised stage's arithmetic",
    "real/prime_rl/check_training.py": "the inner loop's arithmetic, beside prime-rl's",
    "pods/test_meter.py": "the charge for a pod whose price changes",
    "pods/test_pool.py": "the scheduling of machines",
    "run/test_format.py": "the store's migrations",
    "sandbox/test_suite.py": "single checks of a sandbox, and the numbers of system calls",
    "table/test_algorithms.py": "the split, the reading of replies and the statistics",
    "table/test_fit.py": "early stopping and checkpoints, under a scripted loss and clock",
    "tinkering/test_prices.py": "the merging of prices, which happens only for the live service",
    # These three borrow a part to build their stage with.
    "cluster/test_ray.py": "a cluster that stays on this machine",
    "support/plugins.py": "a toy family's task and job",
    "support/tiny.py": "text to train a tokenizer on",
}


def is_private(name):
    """A path through a module inside one of aitai's packages."""
    package, inner, *_ = [*name.split("."), ""]
    places = TESTS.parent.glob(f"*/{package}/{inner}*") if inner else ()
    is_module = package.startswith("aitai") and any(each.stem == inner for each in places)
    return is_module and not name.startswith(PUBLIC)


def private_names(path):
    """A test may still shorten a wait or a limit, by setting a constant: "package.module.NAME"."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        match node:
            case ast.Import(names=names):
                yield from filter(is_private, (each.name for each in names))
            case ast.ImportFrom(module=str(module), names=names):
                yield from filter(is_private, (f"{module}.{each.name}" for each in names))
            case ast.Call(func=ast.Attribute(attr="setattr"), args=[ast.Constant(str(name)), *_]):
                yield from filter(is_private, [] if re.search(r"\.[A-Z_]+$", name) else [name])


def test_only_the_listed_files_reach_inside_a_package():
    found = {str(p.relative_to(TESTS)): list(private_names(p)) for p in TESTS.rglob("*.py")}
    assert {name: used for name, used in found.items() if used and name not in INSIDERS} == {}
    assert [name for name in INSIDERS if not found.get(name)] == []
