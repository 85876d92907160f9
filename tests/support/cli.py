"""The command line as a user runs it: in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


class Cli:
    def __init__(self, cwd):
        self.cwd = cwd
        self.env = {"PYTHONPATH": os.pathsep.join([str(HERE.parent), str(HERE / "site")])}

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
        with self.start(*arguments, env=env) as process:
            try:
                out, err = process.communicate(timeout=900)
            finally:
                process.kill()
        assert process.returncode == code, out + err
        assert "--verbose" in arguments or "Traceback" not in err, err
        return subprocess.CompletedProcess(arguments, code, out, err)

    def json(self, *arguments, **options):
        return json.loads(self(*arguments, "--json", **options).stdout)

    def episodes(self, run):
        return [json.loads(line) for line in self("episodes", run, "--json").stdout.splitlines()]


def sets(settings):
    """A dict of config keys as --set flags."""
    return [
        part for key, value in settings.items() for part in ("--set", f"{key}={json.dumps(value)}")
    ]
