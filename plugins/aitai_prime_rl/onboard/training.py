"""Trains one job with prime-rl.

prime-rl's launcher insists on two GPUs, so it only resolves the config here, and its programs are
started one by one.
"""

import asyncio
import contextlib
import json
import time
import uuid
from collections.abc import Callable
from pathlib import Path

import tomli_w

from . import config, weights
from .models import Model
from .programs import Program, free_port
from .protocol import Fault, Spec
from .relay import DIVERGED, Relay
from .sampler import Sampler

START_SECONDS = 300
POLL_SECONDS = 0.1
REWARD = "train/agg/all/agent/reward/mean"


class Training:
    def __init__(
        self, folder: Path, spec: Spec, relay: Relay, report: Callable[[int, float], None]
    ) -> None:
        self._folder, self._spec, self._relay, self._report = folder, spec, relay, report
        self._output = folder / "output"
        self._broadcasts = self._output / "run_default" / "broadcasts"
        self._metrics_read = 0
        self.rewards: list[float] = []
        self.adapter = self._broadcasts / f"step_{spec.max_steps}"

    async def run(
        self,
        model: Model,
        lead_in: str,
        sampler: Sampler,
        gpu: str,
        limit: float,
    ) -> float:
        """Returns the seconds from the first step to the last."""
        spec = self._spec
        inference = await sampler.serve(model, spec.seq_len + spec.max_completion_tokens, spec.rank)
        table = config.training(
            spec,
            template_arguments=model.template_arguments(lead_in),
            adapter_name=uuid.uuid4().hex,
            output=self._output,
            inference_port=sampler.port,
            environment_port=free_port(),
        )
        (self._folder / "rl.toml").write_text(tomli_w.dumps(table), "utf-8")
        with contextlib.ExitStack() as stack:

            def start(module: str, file: str, *flags: str, **more: str) -> Program:
                environment = {"CUDA_VISIBLE_DEVICES": gpu, **more}
                program = Program(module, self._folder, file, *flags, environment=environment)
                stack.callback(program.kill)
                return program

            stack.callback(self._relay.close)
            stack.callback((await self._relay.listen(self._folder)).close)
            await start("entrypoints.rl", "rl.toml", "--dry-run").finish()
            trainer = start(
                "entrypoints.trainer",
                "output/configs/trainer.toml",
                PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True",
                # What torchrun would set for a single process.
                RANK="0",
                LOCAL_RANK="0",
                WORLD_SIZE="1",
                MASTER_ADDR="127.0.0.1",
                MASTER_PORT=str(free_port()),
            )
            server = start(
                "entrypoints.env_server", f"output/configs/envs/train/{config.SOURCE}.toml"
            )
            orchestrator = start("entrypoints.orchestrator", "output/configs/orchestrator.toml")
            try:
                return await self._watch(trainer, orchestrator, [inference, server], limit)
            except Fault as fault:
                # Weights that are not finite bring down whichever program meets them first.
                if fault.blame == "machine" and self._diverged():
                    raise Fault("job", DIVERGED, "job.toml") from fault
                raise

    async def _watch(
        self, trainer: Program, orchestrator: Program, servers: list[Program], limit: float
    ) -> float:
        launched, started = time.monotonic(), None
        while True:
            now, trainer_running = time.monotonic(), trainer.running
            if self._relay.fault:
                raise self._relay.fault
            self._read_rewards()
            trained = (self.adapter / "STABLE").exists()
            if trained and len(self.rewards) == self._spec.max_steps:
                # It may have begun and ended since the last look.
                return now - started if started else POLL_SECONDS
            for program in (*servers, trainer, orchestrator):
                program.check()
            if not (trainer_running or trained):
                raise trainer.fault("left no adapter")
            if started is None:
                trainer_ready = b"Starting training loop" in trainer.log.read_bytes()
                if trainer_ready and self._relay.asked:
                    started = now
                elif now - launched > START_SECONDS:
                    raise (orchestrator if trainer_ready else trainer).fault("did not start")
            elif now - started > limit:
                if trained:
                    raise orchestrator.fault("did not report every step")
                raise Fault(
                    "job",
                    f"Training passed its limit of {limit:g} s after {len(self.rewards)} of "
                    f"{self._spec.max_steps} steps. Lower max_steps or the batch size.",
                    "job.toml",
                )
            await asyncio.sleep(POLL_SECONDS)

    def _read_rewards(self) -> None:
        path = self._output / "run_default" / "metrics.jsonl"
        with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
            file.seek(self._metrics_read)
            while (line := file.readline()).endswith(b"\n"):
                self._metrics_read += len(line)
                if REWARD in (row := json.loads(line)):
                    self.rewards.append(row[REWARD])
                    self._report(row["step"], row[REWARD])

    def _diverged(self) -> bool:
        for marker in self._broadcasts.glob("step_*/STABLE"):
            with contextlib.suppress(FileNotFoundError):
                if not weights.is_finite(marker.with_name(weights.WEIGHTS).read_bytes()):
                    return True
        return False
