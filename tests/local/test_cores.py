"""Jobs share the cores, and nothing else."""

import asyncio
import threading
import time

import attrs
import pytest
import torch
from safetensors.torch import load_file

import aitai
from aitai_local.inner import training
from aitai_local.model import compute, lora, models
from aitai_local.model.tree.prefix_cache import PrefixCache
from local import naive
from local.test_supervised import SPEC, TASKSET


@pytest.fixture(autouse=True)
def two_cores():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


def test_lanes_split_the_cores_and_one_that_is_alone_or_waited_for_has_them_all():
    meeting, mutex = threading.Barrier(2, timeout=60), threading.Lock()

    def threads():
        assert torch.get_num_threads() == 2
        return compute.free_threads()

    def together():
        meeting.wait()
        found = threads()
        meeting.wait()
        return found

    def lend():
        meeting.wait()
        with compute.holding(mutex):
            pass

    def borrow():
        with mutex:
            meeting.wait()
            return any(threads() == 2 or threading.Event().wait(0.01) for _ in range(6000))

    async def on_lanes(*works):
        async def one(work):
            async with compute.lane():
                return await compute.run(work)

        return await asyncio.gather(*map(one, works))

    assert asyncio.run(on_lanes(together, together)) == [1, 1]
    assert asyncio.run(on_lanes(threads)) == [2]
    assert asyncio.run(on_lanes(lend, borrow)) == [None, True]


def test_a_lanes_clock_counts_its_share_of_the_cores_and_only_while_it_computes():
    def work():
        time.sleep(0.3)
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            pass

    async def timed():
        async with compute.lane():
            clock = compute.clock()
            await compute.run(work)
            return clock()

    async def beside_another():
        async with compute.lane():
            return await asyncio.create_task(timed())

    found = [asyncio.run(each()) for each in (timed, beside_another)]
    assert found == pytest.approx([0.2, 0.1], abs=0.03)


def test_jobs_that_train_at_once_learn_what_they_do_in_turn(tiny_models, context, tmp_path):
    async def train(jobs):
        backend = aitai.create_plugin("gpu_backend", "local", jobs=jobs)
        await backend.open(context)

        async def one(layer):
            settings = {"model": tiny_models["16-bit"], "target_modules": (rf"\.{layer}\.",)}
            spec = attrs.evolve(SPEC, max_steps=0, **settings)
            job = aitai.Job({"taskset.py": TASKSET.encode()}, spec)
            (folder := tmp_path / f"{jobs}-{layer}").mkdir()
            given = {"episode": "e", "lead_in": "", "seconds": 60, "seed": layer}
            await backend.train(aitai.TrainRequest(job=job, adapter=folder, **given))
            return load_file(folder / lora.WEIGHTS)

        return await asyncio.gather(one(0), one(1))

    for ours, theirs in zip(asyncio.run(train(2)), asyncio.run(train(1)), strict=True):
        assert ours and all(weight.equal(theirs[name]) for name, weight in ours.items())


@pytest.mark.parametrize("change", ["weights", "scale"])
def test_a_model_is_scored_as_its_folder_has_it_and_not_as_training_left_it(
    tiny_model, context, tmp_path, change
):
    spec = attrs.evolve(SPEC, max_steps=0, model=tiny_model)
    job, chats = aitai.Job({"taskset.py": TASKSET.encode()}, spec), ((aitai.Message("user", "a"),),)
    given = {"episode": "e", "lead_in": "", "adapter": tmp_path}
    request = aitai.GenerateRequest(model=tiny_model, chats=chats, max_tokens=20, **given)

    async def replies():
        backend = aitai.create_plugin("gpu_backend", "local")
        await backend.open(context)
        await backend.train(aitai.TrainRequest(job=job, seconds=60, seed=0, **given))
        other = attrs.evolve(spec, alpha=900) if change == "scale" else spec
        naive.disturb(adapter := training.attach(models.borrow(tiny_model, "cpu"), other, 1))
        adapter.save(tmp_path)
        expected = training.answer(adapter.model, chats, "", 20, PrefixCache(0))
        return await backend.generate(request), expected

    found, expected = asyncio.run(replies())
    assert found == expected


@pytest.mark.parametrize("by_agent", [False, True])
def test_an_agents_own_prompts_stay_out_of_the_cache_of_hidden_ones(tiny_model, by_agent):
    backend = aitai.load_setup().create("backend")
    request = aitai.GenerateRequest(
        episode="",
        model=tiny_model,
        adapter=None,
        chats=((aitai.Message("user", "my bill"),),),
        lead_in="",
        max_tokens=1,
        by_agent=by_agent,
    )
    assert len(asyncio.run(backend.generate(request))) == 1
    assert (backend._cache.size == 0) == by_agent
