"""A backend that trains nothing. It needs no bundled plugin."""

import asyncio
import json

import attrs
import numpy as np
import safetensors.numpy

import aitai


def prompts(request):
    return [chat[-1].content for chat in request.chats]


def write_adapter(folder, spec, value):
    key = "base_model.model.layer.lora_{}.weight"
    tensors = {
        key.format("A"): np.full((spec.rank, 1), value, np.float32),
        key.format("B"): np.zeros((1, spec.rank), np.float32),
    }
    (folder / "adapter_model.safetensors").write_bytes(safetensors.numpy.save(tensors))
    (folder / "adapter_config.json").write_text(
        json.dumps({"r": spec.rank, "lora_alpha": spec.alpha})
    )


@attrs.frozen
class InstantOptions:
    seconds: float = 0.0
    per_seed: int = 0


class InstantBackend:
    per_seed = 0

    def __init__(self, options=None):
        self.delay, self.per_seed = attrs.astuple(options or InstantOptions())

    async def open(self, context):
        self.context = context

    async def train(self, request):
        await asyncio.sleep(self.delay)
        known = request.job.spec.max_steps + self.per_seed * request.seed
        write_adapter(request.adapter, request.job.spec, known)
        return aitai.Trained(seconds=1.0, rewards=(0.5,), prompts=())

    async def generate(self, request):
        known = 0
        if request.adapter:
            weights = safetensors.numpy.load_file(request.adapter / "adapter_model.safetensors")
            known = max(each.max() for each in weights.values())
        return [p.split()[-1] if i < known else "" for i, p in enumerate(prompts(request))]

    async def close(self):
        self.closed = True


@aitai.hookimpl
def aitai_gpu_backends():
    given = {"options": InstantOptions, "job_tables": ("sft", "trainer.scheduler")}
    return [aitai.Plugin("instant", "Trains nothing.", InstantBackend, **given)]
