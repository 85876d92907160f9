"""The order of service and the life of machines, with machines that do nothing."""

import asyncio
import contextlib

import pytest

from aitai import AitaiError, InfraError, JobError
from aitai_prime_rl.limits import MAX_FAILED_BOOTS
from aitai_prime_rl.pool import Pool
from pods.work import asking, training, until

pytestmark = pytest.mark.anyio


class Farm:
    """Each call waits until the test lets one finish."""

    def __init__(self):
        self.calls, self.machines, self.ended, self.boots = [], [], [], 0
        self.outcomes = asyncio.Queue()
        self.boot_fails = False

    @contextlib.asynccontextmanager
    async def rent(self, wanted):
        self.boots += 1
        await asyncio.sleep(0)
        if self.boot_fails:
            raise InfraError("no luck")
        self.machines.append(machine := Machine(self, str(len(self.machines))))
        try:
            yield machine
        finally:
            self.ended.append(machine.name)

    def finish(self, *outcomes):
        for outcome in outcomes:
            self.outcomes.put_nowait(outcome)


class Machine:
    def __init__(self, farm, name):
        self.farm, self.name, self.model, self.lost, self.payer = farm, name, None, False, None

    def bill(self, episode):
        self.payer = episode

    async def train(self, request):
        assert self.payer == request.episode
        self.farm.calls.append((self.name, request.episode))
        if isinstance(outcome := await self.farm.outcomes.get(), Exception):
            raise outcome
        return outcome

    generate = train


@pytest.fixture
async def start():
    pools = []

    async def start(size, **options):
        farm = Farm()
        pools.append(pool := Pool(farm.rent, size, **options))
        await pool.open()
        return farm, pool

    yield start
    for pool in pools:
        await pool.close()


def jobs(pool, folder, *episodes):
    return [asyncio.create_task(pool.train(training(folder, "m", episode=e))) for e in episodes]


async def test_jobs_go_in_order_and_an_evaluation_goes_first(start, tmp_path):
    farm, pool = await start(1)
    calls = jobs(pool, tmp_path, "a", "b", "c")
    calls.append(asyncio.create_task(pool.generate(asking("m", episode="base"))))
    farm.finish(*[JobError("x")] * 4)
    await asyncio.gather(*calls, return_exceptions=True)
    assert [episode for _, episode in farm.calls] == ["a", "base", "b", "c"]
    assert farm.boots == 1


async def test_a_machine_waits_for_the_evaluation_of_the_job_it_trained(start, tmp_path):
    farm, pool = await start(1)
    first, second = jobs(pool, tmp_path, "a", "b")
    farm.finish("trained", "after", "before", "trained")
    await first
    await asyncio.sleep(0.05)
    assert await pool.generate(asking("m", tmp_path, "a")) == "after"
    assert await pool.generate(asking("m", None, "a")) == "before"
    await second
    assert [episode for _, episode in farm.calls] == ["a", "a", "a", "b"]


async def test_the_pool_grows_to_its_size_and_lets_idle_machines_go(start, tmp_path):
    farm, pool = await start(3, idle_seconds=0.1)
    calls = jobs(pool, tmp_path, *"abcde")
    await until(lambda: len(farm.calls) == 3)
    assert len(farm.machines) - len(farm.ended) == 3
    farm.finish(*[JobError("x")] * 5)
    await asyncio.gather(*calls, return_exceptions=True)
    await until(lambda: len(farm.ended) == len(farm.machines))
    farm.finish("replies")
    assert await pool.generate(asking("m")) == "replies"


async def test_a_machine_that_fails_twice_running_is_replaced(start, tmp_path):
    farm, pool = await start(1)
    farm.finish(InfraError(), JobError("x"), InfraError(), InfraError(), "trained")
    await asyncio.gather(*jobs(pool, tmp_path, *"abcde"), return_exceptions=True)
    assert [name for name, _ in farm.calls] == ["0", "0", "0", "0", "1"]


async def test_failed_boots_are_limited_and_stop_the_run_only_when_no_machine_is_left(
    start, tmp_path
):
    farm, pool = await start(2)
    farm.boot_fails = True
    first, *rest = jobs(pool, tmp_path, *"abcd")
    await until(lambda: farm.boots == 1 + MAX_FAILED_BOOTS)
    farm.finish(JobError("x"))
    with pytest.raises(JobError):
        await first
    farm.finish(InfraError(), InfraError())
    *_, last = await asyncio.gather(*rest, return_exceptions=True)
    assert type(last) is AitaiError and "no luck" in str(last)
    assert farm.boots <= 2 + MAX_FAILED_BOOTS


async def test_the_pool_grows_again_after_a_spell_of_failed_boots(start, tmp_path):
    farm, pool = await start(2)
    farm.boot_fails = True
    calls = jobs(pool, tmp_path, *"abcd")
    await until(lambda: farm.boots == 1 + MAX_FAILED_BOOTS)
    farm.boot_fails = False
    farm.finish("trained", "before")
    await calls[0]
    await pool.generate(asking("m", episode="a"))
    assert len(farm.machines) == 1
    farm.finish("trained")
    await until(lambda: len(farm.machines) == 2, seconds=20)
    for call in calls:
        call.cancel()


async def test_cancelling_a_running_call_ends_its_machine(start, tmp_path):
    farm, pool = await start(1)
    running, waiting, last = jobs(pool, tmp_path, *"abc")
    await until(lambda: farm.calls)
    waiting.cancel()
    running.cancel()
    await until(lambda: farm.ended == ["0"])
    farm.finish("trained")
    assert await last == "trained"
    assert farm.calls == [("0", "a"), ("1", "c")]
