"""The `[policy]` table of a command agent."""

import re

import attrs
from attrs.validators import ge, gt

PREFIX = "command:"
_HOST = re.compile(r"(?P<name>\w[\w.-]*)(?::(?P<port>\d{1,5}))?")
LOOPBACK = ("localhost", "127.0.0.1")


@attrs.frozen(kw_only=True)
class Options:
    command: str
    """A shell command. It starts in a workspace that holds TASK.md and .mcp.json."""
    model: str | None = None
    """What results call the agent."""
    seconds: float = attrs.field(default=600.0, validator=gt(0))
    """The time that it has for an episode. Waiting for a tool's reply does not count."""
    memory_mb: int = attrs.field(default=4096, validator=ge(1))
    """For all its processes together."""
    disk_mb: int = attrs.field(default=2048, validator=ge(1))
    """For its workspace, its home folder and its temporary files together."""
    read: tuple[str, ...] = ()
    """Files and folders that it may read beside the system's, such as where it is installed."""
    env: tuple[str, ...] = ()
    """The names of the environment variables that it gets."""
    network: tuple[str, ...] = ()
    """The hosts that it may reach, as NAME or NAME:PORT."""
    concurrency: int = attrs.field(default=4, validator=ge(1))

    def __attrs_post_init__(self) -> None:
        if not self.command.strip() or "\0" in self.command:
            raise ValueError("policy.command is empty or not text. Give a shell command.")
        if not all(re.fullmatch(r"[A-Za-z_]\w*", each) for each in self.env):
            raise ValueError(
                'policy.env takes only names, such as ["MY_API_KEY"]. Set the values in your shell.'
            )
        self.hosts()

    def hosts(self) -> set[tuple[str, int]]:
        found = set()
        for each in self.network:
            match = _HOST.fullmatch(each.lower())
            if not match or not 0 < (port := int(match["port"] or 443)) < 2**16:
                raise ValueError(
                    f"policy.network has {each[:80]!r}. Give a host with no scheme or path, such "
                    'as "api.example.com" or "localhost:11434".'
                )
            if match["name"] in LOOPBACK and port < 1024:
                raise ValueError(f"policy.network has {each!r}. Add its port, of 1024 or above.")
            found.add((match["name"], port))
        return found
