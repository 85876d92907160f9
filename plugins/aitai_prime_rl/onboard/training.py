"""One job on prime-rl's trainer, a step at a time.

This takes the place of prime-rl's launcher and orchestrator. The launcher insists on two GPUs. The
orchestrator samples one version behind the trainer, lets replies run past `seq_len`, and either
trains on batches whose rewards are all equal or gives up after ten of them.

A supervised stage runs on the same trainer, by its cross-entropy loss. prime-rl's SFT program is of
no use here: RL cannot start from its adapter, and its merged weights leave the adapter out.
"""

import asyncio
import contextlib
import dataclasses
import json
import random
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import tomli_w

from . import agreement, config, weights
from .models import Model
from .programs import Program, free_port
from .protocol import DIVERGED, Chat, Fault, Said, Spec, Step
from .sampler import Prompt, SampledTokens, Sampler

START_SECONDS = 300
METRICS_SECONDS = 60
POLL_SECONDS = 0.02
OUT_OF_MEMORY = r"OutOfMemoryError|CUDA (error: )?out of memory"


class TrainerSession:
    def __init__(
        self, parent: Path, spec: Spec, model: Model, lead_in: str, seed: int, sampler: Sampler
    ) -> None:
        self._spec, self._model, self._lead_in, self._sampler = spec, model, lead_in, sampler
        self._seed, self._rng = seed, random.Random(seed)
        self._room = min(spec.seq_len, model.context)
        self._cleanup = contextlib.ExitStack()
        self._folder = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(dir=parent)))
        self._run = self._folder / "output" / "run_default"
        self._replies: list[tuple[int, SampledTokens]] = []
        self._steps = self._supervised_steps = self._served = 0
        self._mismatches: list[float] = []
        self._highest_lr = 0.0

    async def start(self, gpu: str) -> None:
        """Return once the sampler and the trainer are both waiting for work."""
        from prime_rl import transport

        self._transport = transport
        spec, model = self._spec, self._model.folder
        await self._sampler.serve(self._model, spec.seq_len, spec.rank)
        (self._run / "control").mkdir(parents=True)
        (self._run / "control/orch.toml").write_text(
            tomli_w.dumps(config.run(spec, model)), "utf-8"
        )
        file = self._folder / "trainer.toml"
        file.write_text(tomli_w.dumps(config.trainer(spec, model, self._run.parent)), "utf-8")
        environment = {
            "AITAI_SEED": str(self._seed),
            "AITAI_STEP": str(self._folder / "step.json"),
            "CUDA_VISIBLE_DEVICES": gpu,
            "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
            # What torchrun would set for a single process.
            "RANK": "0",
            "LOCAL_RANK": "0",
            "WORLD_SIZE": "1",
            "MASTER_ADDR": "127.0.0.1",
            "MASTER_PORT": str(free_port()),
        }
        self._trainer = Program(f"{__package__}.trainer", file, environment)
        self._cleanup.callback(self._trainer.kill)
        deadline = time.monotonic() + START_SECONDS
        while not self._trainer.has_logged("Starting training loop"):
            if not self._trainer.running or time.monotonic() > deadline:
                raise self._trainer.fault("did not start")
            await asyncio.sleep(POLL_SECONDS)

    def close(self) -> None:
        self._cleanup.close()

    async def sample(self, chats: Sequence[tuple[Chat, list[int]]]) -> list[tuple[int, Said]]:
        """The next reply of each rollout that has room for one. A chat comes with its rollouts."""
        if self._served < self._steps:
            await self._sampler.load(self._latest)
            self._served = self._steps
        prompts: dict[int, Prompt] = {}
        for chat, rollouts in chats:
            tokens = self._model.encode(chat, self._lead_in)
            if (most := min(self._spec.max_completion_tokens, self._room - len(tokens))) > 0:
                prompts |= {n: Prompt(tokens, most, self._rng.getrandbits(31)) for n in rollouts}
        with self._blaming_memory(self._sampler.program):
            replies = await self._sampler.sample(list(prompts.values()), self._spec.temperature)
        sampled = list(zip(prompts, replies, strict=True))
        self._replies += sampled
        return [
            (
                rollout,
                Said(
                    text=self._model.decode(reply.tokens),
                    prompt_tokens=len(prompts[rollout].tokens),
                    tokens=len(reply.tokens),
                    truncated=set(self._model.stops).isdisjoint(reply.tokens[-1:]),
                ),
            )
            for rollout, reply in sampled
        ]

    async def teach(self, examples: Sequence[tuple[int, Chat, str]], step: Step) -> None:
        """Take one supervised step. An example is a task's number, its chat and its completion."""
        samples = []
        for task, chat, completion in examples:
            prompt = self._model.encode(chat, self._lead_in)
            reply = self._model.encode_reply(completion)
            if (length := len(prompt + reply) - 1) >= self._room:
                raise Fault(
                    "job",
                    f"The prompt of task {task}, with its completion, has {length} tokens, which "
                    f"leaves no room for the stop token in seq_len = {self._room}. Raise seq_len "
                    "or shorten the prompts.",
                    "job.toml",
                )
            samples.append(self._supervised_sample(prompt, reply))
        await self._step(samples, step, DIVERGED.replace("trainer.", "sft."))
        self._supervised_steps = self._steps

    async def learn(self, advantages: Sequence[float], step: Step) -> float | None:
        """Take one step on the replies since the last. Those with no advantage are left out.

        Returns the mismatch between the trainer's probabilities of them and the sampler's.
        """
        replies, self._replies = self._replies, []
        batch = [self._rl_sample(each, advantages[n]) for n, each in replies if advantages[n]]
        if not batch:
            return None
        await self._step(batch, step, starts_stage=self._steps == self._supervised_steps)
        self._mismatches.append(mismatch := await self._mismatch())
        agreement.require_agreement(self._mismatches, self._spec.temperature, self._highest_lr)
        return mismatch

    async def _mismatch(self) -> float:
        """The trainer writes a step's metrics just after its adapter."""
        path, deadline = self._run.parent / config.METRICS, time.monotonic() + METRICS_SECONDS
        while True:
            may_come = self._trainer.running and time.monotonic() < deadline
            if (found := agreement.read_mismatch(path, self._steps)) is not None:
                return found
            if not may_come:
                raise self._trainer.fault("wrote no metrics for a step")
            await asyncio.sleep(POLL_SECONDS)

    async def adapter(self) -> dict[str, bytes]:
        if not self._steps:
            # The trainer writes an adapter only after a step. This one changes nothing.
            await self._step([self._rl_sample(SampledTokens([0], [0], [0.0]), 0.0)], Step(0, 0, 1))
        settings = json.loads((self._latest / weights.CONFIG).read_bytes())
        settings["base_model_name_or_path"] = self._model.name
        return {
            weights.CONFIG: json.dumps(settings, indent=2).encode(),
            weights.WEIGHTS: weights.with_peft_keys((self._latest / weights.WEIGHTS).read_bytes()),
        }

    @property
    def _latest(self) -> Path:
        return self._run / "broadcasts" / f"step_{self._steps}"

    async def _step(
        self, samples: list[Any], step: Step, diverged: str = DIVERGED, starts_stage: bool = False
    ) -> None:
        self._steps += 1
        self._highest_lr = max(self._highest_lr, step.lr)
        settings = dataclasses.asdict(step) | {"starts_stage": starts_stage}
        (self._folder / "step.json").write_text(json.dumps(settings), "utf-8")
        sender = self._transport.FileSystemTrainingBatchSender(self._run)
        await sender.send(self._transport.TrainingBatch(examples=samples, step=self._steps))
        with self._blaming_memory(self._trainer):
            # The trainer exits after its last step, so its state is read before the marker's.
            while self._trainer.running and not (self._latest / "STABLE").exists():
                await asyncio.sleep(POLL_SECONDS)
            if not (self._latest / "STABLE").exists():
                raise self._trainer.fault("ended in mid-step")
        if not weights.is_finite((self._latest / weights.WEIGHTS).read_bytes()):
            raise Fault("job", diverged, "job.toml")

    def _supervised_sample(self, prompt: list[int], reply: list[int]) -> Any:
        mask = [False] * len(prompt) + [True] * len(reply)
        return self._transport.TrainingSample(
            token_ids=prompt + reply,
            mask=mask,
            logprobs=[0.0] * len(mask),
            rl_weights=[0.0] * len(mask),
            ce_weights=list(map(float, mask)),
            temperatures=[1.0] * len(mask),
            env_name="job",
        )

    def _rl_sample(self, reply: SampledTokens, advantage: float) -> Any:
        """Each turn is a sample of its own, with the very tokens that the model saw."""
        before, after = len(reply.prompt), len(reply.tokens)
        return self._transport.TrainingSample(
            token_ids=reply.prompt + reply.tokens,
            mask=[False] * before + [True] * after,
            logprobs=[0.0] * before + reply.logprobs,
            advantages=[0.0] * before + [advantage] * after,
            temperatures=[self._spec.temperature] * (before + after),
            env_name="job",
        )

    @contextlib.contextmanager
    def _blaming_memory(self, program: Program | None) -> Iterator[None]:
        """The model has loaded by now, so memory that runs out was spent on the job's batches."""
        try:
            yield
        except Fault as fault:
            if program and program.has_logged(OUT_OF_MEMORY):
                program.kill()
                advice = "Lower seq_len or the LoRA rank, or choose a smaller model."
                raise Fault("job", f"The GPU ran out of memory. {advice}", "job.toml") from fault
            raise
