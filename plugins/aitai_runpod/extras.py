"""The optional libraries that each backend needs."""

from importlib.util import find_spec

LIBRARIES = {"ssh": ("asyncssh",), "runpod": ("asyncssh", "runpod")}


def missing(extra: str) -> str | None:
    if absent := [name for name in LIBRARIES[extra] if not find_spec(name)]:
        return f'It needs {" and ".join(absent)}. In the checkout, run: pip install ".[{extra}]"'
    return None
