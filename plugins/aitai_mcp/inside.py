"""Runs inside a command agent's sandbox, so it imports only the standard library.

inside.py mcp                   joins standard input and output to the episode's MCP server
inside.py run COMMAND HOST...   runs the command, with a way out to the hosts that are allowed
"""

import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from pathlib import Path

HERE = Path(__file__).parent


def background(work: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=work, args=arguments, daemon=True).start()


def connect(name: str) -> socket.socket:
    outside = socket.socket(socket.AF_UNIX)
    outside.connect(str(HERE / name))
    return outside


def copy(source: int, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(source, 2**16):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def mcp() -> None:
    server = connect("mcp.sock")
    background(copy, 0, server)
    while data := server.recv(2**16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def forward(client: socket.socket, host: str) -> None:
    """To the proxy outside, or through it to one `host`."""
    with client, connect("proxy.sock") as proxy:
        if host:
            proxy.sendall(f"CONNECT {host} HTTP/1.1\r\n\r\n".encode())
            with proxy.makefile("rb", buffering=0) as answer:
                while answer.readline().strip():
                    pass
        background(copy, client.fileno(), proxy)
        copy(proxy.fileno(), client)


def listen(port: int, host: str = "") -> int:
    listener = socket.create_server(("127.0.0.1", port))

    def accept() -> None:
        while True:
            background(forward, listener.accept()[0], host)

    background(accept)
    return int(listener.getsockname()[1])


def run(command: str, *local_hosts: str) -> None:
    for port, host in {int(each.partition(":")[2]): each for each in local_hosts}.items():
        listen(port, host)
    proxy, direct = f"http://127.0.0.1:{listen(0)}", "localhost,127.0.0.1"
    os.environ.update(HTTPS_PROXY=proxy, https_proxy=proxy, NO_PROXY=direct, no_proxy=direct)
    os.environ["NODE_USE_ENV_PROXY"] = "1"
    status = subprocess.call(["/bin/sh", "-c", command], stdin=subprocess.DEVNULL, stderr=1)
    sys.exit(status if status >= 0 else 128 - status)


if __name__ == "__main__":
    mcp() if sys.argv[1] == "mcp" else run(*sys.argv[2:])
