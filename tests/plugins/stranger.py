"""Runs commands, given as JSON, with some bundled plugins made impossible to import.

A stranger's policy, backend, sandbox and family stand ready to replace them.
"""

import asyncio
import contextlib
import json
import sys

sys.modules.update(dict.fromkeys(json.loads(sys.argv[1])))

import aitai_example  # noqa: E402
from click.testing import CliRunner  # noqa: E402

import aitai.registry  # noqa: E402
from support.backend import aitai_gpu_backends  # noqa: E402, F401
from support.cli import command_tree  # noqa: E402

aitai_policy_trainers = aitai_example.aitai_policy_trainers
aitai_task_families = aitai_example.aitai_task_families


class Bare:
    unconfined = True

    @contextlib.asynccontextmanager
    async def start(self, program, folder, limits):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(sys.executable, program, cwd=folder, **pipes)
        try:
            yield process
        finally:
            process.kill()
            await process.wait()


@aitai.hookimpl
def aitai_sandbox_executors():
    return [aitai.Plugin("bare", "A plain process.", lambda _: Bare())]


tree = command_tree()
done = [CliRunner().invoke(tree, words) for words in json.loads(sys.argv[2])]
registry = aitai.registry.installed()
offered = [*tree.commands, *(name for each in registry.plugins.values() for name in each)]
results = [[each.exit_code, each.output] for each in done]
json.dump({"offered": offered, "faults": registry.faults, "results": results}, sys.stdout)
