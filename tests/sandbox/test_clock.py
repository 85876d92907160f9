"""A job's time is what it computes or sleeps, and never a pause or a wait for a core."""

import asyncio
import os
import subprocess
import sys
import time

import psutil
import pytest

from aitai import JobError, open_taskset

WORK = """
import time
end = time.process_time() + 0.4
while time.process_time() < end: pass
return 1
"""


def train(sandbox, source, seconds, steps):
    async def run():
        files = {"taskset.py": source}
        async with open_taskset(files, sandbox, seconds=seconds, seed=0) as taskset:
            async with taskset.time_limit():
                await steps(taskset)
            return taskset.seconds

    return asyncio.run(run())


def worker():
    return next(p for p in psutil.Process().children(True) if "worker.py" in str(p.cmdline()))


def test_a_pause_of_the_trainer_and_the_job_is_not_charged(landlock, taskset):
    async def steps(opened):
        scoring = asyncio.create_task(opened.score([(0, "")]))
        await asyncio.sleep(0.1)
        (paused := worker()).suspend()
        time.sleep(2.1)
        paused.resume()
        assert await scoring == [1]

    assert 0.4 <= train(landlock, taskset(WORK), 2, steps) < 2


def test_waiting_for_a_core_is_not_charged(landlock, taskset):
    async def steps(opened):
        hogs = [subprocess.Popen([sys.executable, "-Sc", "while 1: pass"]) for _ in range(4)]
        try:
            for each in (worker(), *hogs):
                os.sched_setaffinity(each.pid, [min(os.sched_getaffinity(0))])
            before, start = opened.seconds, time.monotonic()
            await opened.score([(0, "")])
            assert opened.seconds - before < 0.7 * (time.monotonic() - start)
        finally:
            for each in hogs:
                each.kill()
                each.wait()

    train(landlock, taskset(WORK), 60, steps)


def test_an_endless_loop_in_a_reward_is_shown_and_a_slow_trainer_is_told_apart(landlock, taskset):
    endless = "while True:\n try: sum(range(99))\n except BaseException: pass"
    with pytest.raises(JobError, match=r"taskset.py:(8|9): .* over 1.5 seconds.* endless loop"):
        train(landlock, taskset(endless), 1.5, lambda opened: opened.score([(0, "")]))
    with pytest.raises(TimeoutError):
        train(landlock, taskset(), 1.5, lambda _: asyncio.sleep(60))


def test_a_job_that_turns_its_timer_off_still_ends(landlock, taskset, monkeypatch):
    monkeypatch.setattr("aitai.job.channel.SLOWDOWN", 1.5)
    sly = "import signal, time; signal.setitimer(signal.ITIMER_REAL, 0); time.sleep(600)"
    with pytest.raises(JobError, match="over 1 seconds"):
        train(landlock, taskset(sly), 1, lambda opened: opened.score([(0, "")]))
