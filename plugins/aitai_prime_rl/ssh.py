"""Opens a `Link` to a machine over SSH."""

import contextlib
import shlex
import warnings
from collections.abc import AsyncIterator

from aitai import InfraError
from aitai_prime_rl.link import Link, open_link
from aitai_prime_rl.options import HOST

# Its import warns of old ciphers, which a user can do nothing about.
with warnings.catch_warnings(action="ignore"):
    import asyncssh as asyncssh


@contextlib.asynccontextmanager
async def link_over(
    connection: asyncssh.SSHClientConnection, name: str, python: str, silence: float
) -> AsyncIterator[Link]:
    """The connection is closed on leaving."""

    async def spawn(command: list[str]) -> asyncssh.SSHClientProcess[bytes]:
        try:
            return await connection.create_process(shlex.join(command), encoding=None)
        except (OSError, asyncssh.Error) as error:
            raise InfraError(f"{name} would not run a command: {error}") from error

    connection.set_keepalive(interval=30, count_max=4)
    try:
        async with open_link(name, spawn, python, silence) as link:
            yield link
    finally:
        connection.abort()


@contextlib.asynccontextmanager
async def link_to(host: str, python: str, silence: float) -> AsyncIterator[Link]:
    """Log in to an entry of `backend.hosts`, as the user's own `ssh` would."""
    parts = HOST.fullmatch(host)
    assert parts
    try:
        # asyncssh reads ~/.ssh/config and known_hosts, and takes () to mean "as set there".
        connection = await asyncssh.connect(
            parts["name"] or parts["ipv6"],
            int(parts["port"]) if parts["port"] else (),
            username=parts["user"] or (),
            agent_forwarding=False,
            connect_timeout=30,
        )
    except (OSError, OverflowError, asyncssh.Error) as error:
        raise InfraError(
            f"Could not log in to {host}: {str(error) or 'no answer'}. `ssh` to it must work "
            "with no question asked: its key in known_hosts, and yours in an agent or ~/.ssh."
        ) from error
    async with link_over(connection, host, python, silence) as link:
        yield link
