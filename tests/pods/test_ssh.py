"""The `ssh` backend, on a real SSH server."""

import asyncio
import contextlib
import socket
from pathlib import Path

import asyncssh
import psutil
import pytest

from aitai import AitaiError, ConfigError, create_plugin
from pods.container import free_port, need_containers
from pods.work import context, opened, training, until

pytestmark = pytest.mark.anyio


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.asynccontextmanager
async def host(image, gpus="", known=True, **options):
    """A backend whose one host is reached through the user's own ~/.ssh."""
    need_containers()
    port, keys = free_port(), image.folder / ".ssh"
    keys.mkdir()
    host_key, login_key = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    host_key.write_private_key(keys / "host")
    (keys / "host").chmod(0o600)
    login_key.write_private_key(keys / "id_ed25519")
    login_key.write_public_key(keys / "authorized")
    line = f"[127.0.0.1]:{port} {host_key.export_public_key().decode()}"
    (keys / "known_hosts").write_text(line if known else "")
    (keys / "config").write_text(f"Host box\n HostName 127.0.0.1\n Port {port}\n")
    (keys / "sshd").write_text(
        f"HostKey {keys}/host\nAuthorizedKeysFile {keys}/authorized\nStrictModes no\nPidFile none\n"
        f"SetEnv PATH={image.bin}:/usr/bin:/bin TMPDIR=/run/tmp\n"
    )
    server = image.start(f"sh -c 'mkdir -m 755 /run/sshd; sshd -D -e -f {keys}/sshd'", {}, port)
    try:
        await until(lambda: listening(port))
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOME", str(image.folder))
            patch.delenv("SSH_AUTH_SOCK", raising=False)
            yield create_plugin("gpu_backend", "ssh", hosts=[f"root@box{gpus}"], **options), server
    finally:
        server.kill()
        server.wait()


def inside(server):
    """The command line of each process in the server's container."""
    lines = []
    for child in psutil.Process(server.pid).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            lines.append(" ".join(child.cmdline()))
    return "\n".join(lines)


async def test_two_gpus_serve_and_closing_mid_job_leaves_nothing(image, model, tmp_path):
    image.gpus(8000, 8000, 8000, 8000)
    async with host(image, "#2,3") as (backend, server):
        async with opened(backend, context(tmp_path, model)):
            (image.control / "trainer waits").touch()
            job = asyncio.create_task(backend.train(training(tmp_path, model)))
            await until(lambda: len(image.seen("trainer")) == 2)
            job.cancel()
        await until(lambda: "python" not in inside(server))
        temporary = Path(f"/proc/{server.pid}/root/run/tmp")
        assert list(temporary.iterdir()) == []
    assert (image.seen("inference")[0]["gpu"], image.seen("trainer")[0]["gpu"]) == ("2", "3")


async def test_a_host_that_is_not_known_is_refused_before_the_run(image, model, tmp_path):
    async with host(image, known=False) as (backend, _):
        with pytest.raises(AitaiError, match="known_hosts"):
            async with opened(backend, context(tmp_path, model)):
                pass


async def test_doctor_checks_each_host(aitai, image, tmp_path):
    (tmp_path / "run.toml").write_text(
        'backend = {name = "ssh", hosts = ["root@box#0", "root@box#7"]}'
    )
    async with host(image):
        report = await asyncio.to_thread(aitai.json, "doctor", "run.toml", code=1)
    checks = {each["name"]: each for each in report["checks"]}
    assert checks["root@box#0"]["passed"] and not checks["root@box#7"]["passed"]
    assert "has the GPUs ['0']" in checks["root@box#7"]["detail"]
    assert not image.seen("inference")


@pytest.mark.parametrize("hosts", [[], ["a", "a"], ["-oProxyCommand=x"], ["box#0,1,2"]])
def test_bad_hosts_are_a_config_error(hosts):
    with pytest.raises(ConfigError, match=r"backend\.hosts must"):
        create_plugin("gpu_backend", "ssh", hosts=hosts)
