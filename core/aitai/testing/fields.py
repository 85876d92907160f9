"""Shows that a backend honours each field of a job, by what one step of AdamW must do.

LoRA's B starts at zero, so in the first step A has no gradient and only decays, and each weight of
B moves by the learning rate, unless its gradient is near AdamW's epsilon.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import attrs
import safetensors

from aitai.errors import JobError
from aitai.job.adapter import WEIGHTS
from aitai.types.backend import Scheduler, SftSpec, Trained

Train = Callable[..., Awaitable[tuple[Trained, Path]]]
"""Trains the contract's job, with another first line of its reward, seed or fields."""

LR = 0.01
COUNTING = "seen[self.data.idx] += 1; return 100 * seen.total() + seen[self.data.idx]"
NOVEL = "key = self.data.idx, trace.last_reply; seen[key] += 1; return float(seen[key] == 1)"


@attrs.frozen
class Weights:
    """The sizes of an adapter's weights."""

    layers: list[str]
    a: Any
    b: Any

    @classmethod
    def read(cls, folder: Path) -> "Weights":
        # Imported late, since every command would otherwise pay for it as it starts.
        import numpy as np

        def sizes(tensor: Mapping[str, Any]) -> Any:
            if tensor["dtype"] == "BF16":
                return abs((np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4"))
            kind = "<f4" if tensor["dtype"] == "F32" else "<f2"
            return abs(np.frombuffer(tensor["data"], kind).astype("<f4"))

        tensors = dict(safetensors.deserialize((folder / WEIGHTS).read_bytes()))  # type: ignore[no-untyped-call]
        layers = sorted({name.partition(".lora_")[0] for name in tensors})
        a, b = (
            np.concatenate([sizes(tensors[f"{each}.lora_{half}.weight"]) for each in layers])
            for half in "AB"
        )
        return cls(layers, a, b)


async def ignored_fields(train: Train, job_tables: Collection[str]) -> AsyncIterator[str]:
    """A rule for each field that the backend did not honour."""

    async def step(*line: str, **changes: Any) -> tuple[float, Weights]:
        fields = {"max_steps": 1, "lr": LR, "weight_decay": 0.0} | changes
        trained, adapter = await train(*line, **fields)
        return trained.rewards[0], Weights.read(adapter)

    (reward, plain), (repeated, again) = await step(), await step()
    if abs(reward - repeated) > 1e-9 or (plain.a != again.a).any():
        yield "seed: the same job and seed must give the same first weights and the same replies."

    other_reward, other = await step(seed=1, lr=LR / 5)
    if other_reward == reward or (other.a == plain.a).all():
        yield "seed: another seed must give other first weights and other replies."
    if not 0.9 < (moved := other.b.max()) / (LR / 5) < 1.1:
        yield f"lr: one step at {LR / 5:g} must move lora_B by that much, not by {moved:.2g}."

    _, held = await step(lr=0.25, weight_decay=1.0, max_norm=1e-6)
    if not 0.7 < (kept := held.a.mean() / plain.a.mean()) < 0.8:
        yield f"weight_decay: at 1, a step at lr 0.25 must leave 0.75 of lora_A, not {kept:.2f}."
    if held.b.mean() / 0.25 > 0.8 * plain.b.mean() / LR or held.b.max() < 2 * LR:
        yield "max_norm: a gradient clipped to 1e-6 must slow AdamW's step, and not stop it."

    layer = plain.layers[-1].removeprefix("base_model.model.")
    novel, narrow = await step(NOVEL, temperature=0.01, target_modules=(f"^{layer}$",))
    if novel > 0.6:
        yield f"temperature: at 0.01 a group's replies must be alike, but {novel:.0%} were new."
    if narrow.layers != plain.layers[-1:]:
        yield f"target_modules: only {layer} may be trained, not {len(narrow.layers)} layers."

    # The mean of 100 to 1000, and of 1 to 5.
    if round((await step(COUNTING, batch_size=10, group_size=5))[0], 3) != 553:
        yield "batch_size and group_size: 10 and 5 must give five replies to each of two prompts."
    if (await step("return trace.num_output_tokens", max_completion_tokens=2))[0] > 2:
        yield "max_completion_tokens: at 2, no reply may be longer."
    try:
        await step(seq_len=5)
    except JobError:
        pass
    else:
        yield "seq_len: a prompt that leaves no room for a reply must raise JobError."

    if "trainer.scheduler" in job_tables:
        schedule = Scheduler(type="linear", warmup_steps=1, decay_steps=0)
        if (await step(max_steps=2, scheduler=schedule))[1].b.max() > 1.2 * LR:
            yield "scheduler: the first step of a warm-up has a learning rate of 0."
    if "sft" in job_tables:
        _, adapter = await train(max_steps=0, sft=SftSpec(max_steps=2, batch_size=3, lr=LR / 5))
        if not 1.5 < (moved := Weights.read(adapter).b.max()) / (LR / 5) < 2.2:
            yield f"sft: two steps at {LR / 5:g} must move lora_B by twice that, not {moved:.2g}."
