"""A stand-in for Docker Hub's Python image, made of this machine's files.

It already holds verifiers, so building on it downloads nothing.
"""

import re
import subprocess
import sysconfig
import tarfile
from pathlib import Path

import pip

from aitai_sandboxes.engine import BASE
from aitai_sandboxes.view import PYTHON, view

PREFIX = Path("/opt/image-python")
WHEELS_NEED = ("stdc++.so.6", "gcc_s.so.1", "z.so.1", "rt.so.1", "dl.so.2", "pthread.so.0")


def members():
    """Each path in the image, and the real file or folder to put there."""
    standard = Path(sysconfig.get_path("stdlib"))
    inside = PREFIX / "lib" / standard.name
    packages = inside / "site-packages"
    programs = [PYTHON, Path("/bin/sh"), *(standard / "lib-dynload").iterdir()]
    linked = subprocess.run(["ldd", *programs], capture_output=True, text=True).stdout
    libraries = {Path(each) for each in re.findall(r"(/\S+) \(0x", linked)}
    system = next(each.parent for each in libraries if each.name == "libc.so.6")
    libraries |= {system / f"lib{name}" for name in WHEELS_NEED}
    yield from ((each, each) for each in [*libraries, Path("/bin/sh")])
    yield PREFIX / "bin/python", PYTHON
    left_out = re.compile("site-packages|test|config-.*|idlelib|tkinter")
    yield from ((inside / e.name, e) for e in standard.iterdir() if not left_out.fullmatch(e.name))
    yield packages / "pip", Path(pip.__file__).parent
    # The largest of them, which no job here imports.
    wanted = view().packages.keys() - {"transformers"}
    yield from ((packages / name, view().packages[name]) for name in sorted(wanted))


def install(environment):
    command = ["podman", "import", f"--change=ENV=PATH={PREFIX}/bin", "-", BASE]
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, env=environment) as podman,
        tarfile.open(fileobj=podman.stdin, mode="w|", dereference=True, bufsize=1 << 20) as archive,
    ):
        for inside, real in members():
            archive.add(real, str(inside), filter=lambda f: None if ".opt-" in f.name else f)
        archive.add("/tmp", "tmp", recursive=False)
    assert podman.returncode == 0
