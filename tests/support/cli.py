"""The command line as a user runs it: in a process of its own.

Importing PyTorch takes longer than most commands do. So a command that needs no environment of its
own is forked from a process that has already imported aitai and the heavy libraries.
"""

import json
import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import entry_points
from pathlib import Path
from unittest import mock

import structlog
from click.testing import CliRunner

import aitai.cli

HERE = Path(__file__).parent
SECONDS = 900
FORKS = multiprocessing.get_context("forkserver")
# A process has one such server, so this is the only list.
FORKS.set_forkserver_preload(
    [
        *(each.module for each in entry_points(group="aitai") if each.dist.name == "aitai"),
        *["aitai_local.inner.backend", "aitai_local.agent.policy", "aitai.job.problems", "peft"],
        *["plotly.graph_objects", "scipy.stats", "sklearn.linear_model"],
        *["transformers.models.llama.modeling_llama", "transformers.models.qwen3.modeling_qwen3"],
    ]
)


def command_tree():
    with (
        mock.patch("click.Group.main", autospec=True) as main,
        mock.patch("signal.signal"),
        mock.patch.dict(os.environ),
    ):
        aitai.cli.main()
    return main.call_args.args[0]


def _forked(arguments, cwd, environment, outputs):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.path[:0] = environment["PYTHONPATH"].split(os.pathsep)
    for descriptor, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["aitai", *arguments]
    runpy.run_module("aitai", run_name="__main__")


class Cli:
    def __init__(self, cwd):
        self.cwd = cwd
        paths = [str(HERE.parent), str(HERE / "site"), os.environ.get("PYTHONPATH")]
        self.env = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def start(self, *arguments, env=None):
        return subprocess.Popen(
            [sys.executable, "-m", "aitai", *map(str, arguments)],
            cwd=self.cwd,
            env=os.environ | self.env | (env or {}),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def __call__(self, *arguments, code=0, env=None):
        status, out, err = self._fork(arguments) if env is None else self._run(arguments, env)
        assert status == code, out + err
        assert "--verbose" in arguments or "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def _run(self, arguments, env):
        with self.start(*arguments, env=env) as process:
            try:
                out, err = process.communicate(timeout=SECONDS)
            finally:
                process.kill()
        return process.returncode, out, err

    def _fork(self, arguments):
        with tempfile.TemporaryDirectory() as scratch:
            outputs = [Path(scratch, "out"), Path(scratch, "err")]
            given = ([*map(str, arguments)], self.cwd, os.environ | self.env, outputs)
            process = FORKS.Process(target=_forked, args=given)
            process.start()
            try:
                process.join(SECONDS)
            finally:
                process.kill()
            return process.exitcode, *(each.read_text("utf-8") for each in outputs)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def episodes(self, run):
        return [json.loads(line) for line in self("episodes", run, "--json").stdout.splitlines()]


def sets(settings):
    """A dict of config keys as --set flags."""
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]


def written(command, run):
    """The text that `aitai report` or `aitai retro` writes about a run."""
    with tempfile.TemporaryDirectory() as scratch:
        Cli(Path(scratch))(command, run, "--out", "written")
        return Path(scratch, "written").read_text("utf-8")


def call(*words, code=0, stdin=None):
    """The command line in this process, where a test can steer it."""
    logging = structlog.get_config()
    try:
        done = CliRunner().invoke(command_tree(), [*map(str, words), "--verbose"], stdin)
    finally:
        structlog.configure(**logging)
    assert done.exit_code == code, f"{shlex.join(map(str, words))}\n{done.output}"
    return done
