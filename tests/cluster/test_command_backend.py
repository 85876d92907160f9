"""`aitai worker`, and the backend that is built on it."""

import asyncio
import json
import shutil
import sys

import attrs
import pytest

import aitai
from aitai import testing
from aitai.testing.backend import _request
from aitai.testing.stage import CountingLedger
from support import guides

SETTINGS = {"sandbox.name": "landlock"}


class Elsewhere(aitai.CommandBackend):
    """Its worker sees only a copy of the folder."""

    def __init__(self, far, **options):
        super().__init__(most=1, settings=SETTINGS, **options)
        self.far, self.worker = far, aitai.Worker()

    async def run(self, arguments, folder, seconds):
        there = shutil.copytree(folder, self.far / folder.name)
        await self.worker.serve(there / arguments[1], there / arguments[3])
        shutil.copytree(there / "result", folder / "result")

    async def close(self):
        await super().close()
        await self.worker.__aexit__()


class Shared(aitai.CommandBackend):
    def __init__(self, **options):
        super().__init__(settings=SETTINGS, **options)
        self.processes = []

    async def run(self, arguments, folder, seconds):
        command = sys.executable, "-m", "aitai", *arguments
        self.processes.append(process := await asyncio.create_subprocess_exec(*command, cwd=folder))
        try:
            await process.wait()
        except asyncio.CancelledError:
            process.terminate()
            await process.wait()
            raise


def context(tmp_path, model, sandbox):
    given = {"run": "r", "folder": tmp_path / "own", "seed": 0, "models": (model,)}
    return aitai.Context(**given, sandbox=sandbox, ledger=CountingLedger())


def asking(request, text="A hidden prompt"):
    return aitai.GenerateRequest(
        episode=request.episode,
        model=request.job.spec.model,
        adapter=request.adapter,
        chats=((aitai.Message("user", text),),),
        lead_in="",
        max_tokens=3,
    )


def test_it_keeps_the_contract_and_its_quote_with_no_shared_folder(tmp_path, tiny_model):
    tables = ["sft", "trainer.scheduler"]
    testing.check_gpu_backend(
        lambda: Elsewhere(tmp_path, usd_per_hour=2), model=tiny_model, job_tables=tables
    )
    requests = [json.loads(each.read_text()) for each in tmp_path.glob("*/request/request.json")]
    assert len(requests) > 10 and not any(each["train"] and each["generate"] for each in requests)


def test_one_worker_trains_and_answers_and_none_outlives_its_call(tmp_path, tiny_model, sandbox):
    backend, given = (
        Shared(linger_seconds=60, usd_per_hour=3600),
        context(tmp_path, tiny_model, sandbox),
    )

    async def main():
        await backend.open(given)
        await backend.train(request := _request(tiny_model, tmp_path, 0))
        replies = await backend.generate(asking(request))
        assert len(backend.processes) == 2
        backend.processes[1].kill()
        assert await backend.generate(asking(request)) == replies

        slow = _request(tiny_model, tmp_path, 1, "time.sleep(600)")
        training = asyncio.create_task(backend.train(slow))
        while len(backend.processes) < 4:
            await asyncio.sleep(0.05)
        training.cancel()
        await asyncio.wait([training])
        await backend.close()

    asyncio.run(main())
    assert all(each.returncode is not None for each in backend.processes)
    assert len(given.ledger.charges) == 4 and all(given.ledger.charges)
    assert not any(given.folder.iterdir())


def test_a_command_that_leaves_no_result_is_a_fault_of_the_machine(tmp_path, sandbox, no_backoff):
    class Silent(aitai.CommandBackend):
        calls = 0

        async def run(self, arguments, folder, seconds):
            self.calls += 1

    backend = Silent()
    with pytest.raises(aitai.InfraError, match="left no result"):
        asyncio.run(backend.open(context(tmp_path, "any", sandbox)))
    assert backend.calls == 3


def test_a_request_may_train_and_answer_at_once(tmp_path, tiny_model, aitai):
    from aitai.remote import wire

    train = _request(tiny_model, tmp_path, 0)
    both = {"train": train, "generate": asking(train, "A public prompt")}
    request = wire.Request(settings=SETTINGS, run="r", seed=0, models=(tiny_model,), **both)
    wire.write(tmp_path / "request", request)
    aitai("worker", "request", "--out", "result")
    result = json.loads((tmp_path / "result/result.json").read_text())
    assert (len(result["trained"]["rewards"]), len(result["replies"])) == (2, 1)

    wire.write(tmp_path / "request", attrs.evolve(request, settings={"backend.name": "locl"}))
    assert "Did you mean local" in aitai("worker", "request", "--out", "again", code=2).stderr
    (tmp_path / "request/request.json").write_text('{"format": 99}')
    assert "same version" in aitai("worker", "request", "--out", "third", code=2).stderr


def test_the_slurm_example_uses_only_the_public_api(monkeypatch):
    monkeypatch.syspath_prepend(folder := guides.ROOT / "examples/slurm")
    import aitai_slurm

    [plugin] = aitai_slurm.aitai_gpu_backends()
    assert isinstance(plugin.create(plugin.options()), aitai.CommandBackend)
    assert "from aitai" not in (folder / "aitai_slurm.py").read_text()
