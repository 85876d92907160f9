"""A GPU backend in plain transformers and peft: slower than `local`, and short enough to read."""

import asyncio
import json
import random
import re
import statistics
from collections.abc import Sequence
from typing import Any

import peft
import safetensors.torch
import torch
import transformers

import aitai

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"


class Model:
    def __init__(self, name: str, lead_in: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.network: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        self.network.to("cuda" if torch.cuda.is_available() else "cpu")
        self.lead_in, self.stop = lead_in, self.tokenizer.eos_token_id

    def encode(self, chat: Sequence[aitai.Message]) -> torch.Tensor:
        text = self.tokenizer.apply_chat_template(
            [{"role": each.role, "content": each.content} for each in chat],
            add_generation_prompt=True,
            enable_thinking=False,
            tokenize=False,
        )
        tokens = self.tokenizer.encode(text + self.lead_in, add_special_tokens=False)
        return torch.tensor([tokens], device=self.network.device)

    def extend(self, prompts: torch.Tensor, tokens: int, **sampling: Any) -> torch.Tensor:
        """The replies. Whatever the model's own defaults, only `sampling` shapes them."""
        settings = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": tokens}
        stops = {"eos_token_id": self.stop, "pad_token_id": self.stop}
        mask = torch.ones_like(prompts)
        whole = self.network.generate(prompts, attention_mask=mask, **settings | stops | sampling)
        return whole[:, prompts.shape[1] :]

    def decode(self, prompts: torch.Tensor, replies: torch.Tensor) -> list[aitai.Completion]:
        return [
            aitai.Completion(
                self.tokenizer.decode(reply, skip_special_tokens=True),
                prompt_tokens=prompts.shape[1],
                tokens=reply.index(self.stop) + 1 if self.stop in reply else len(reply),
                truncated=self.stop not in reply,
            )
            for reply in replies.tolist()
        ]


class Training:
    def __init__(self, request: aitai.TrainRequest) -> None:
        self.spec = spec = request.job.spec
        self.model = Model(spec.model, request.lead_in)
        torch.manual_seed(request.seed)
        config = peft.LoraConfig(r=spec.rank, lora_alpha=spec.alpha, target_modules=self._targets())
        self.wrapped = peft.get_peft_model(self.model.network, config)
        self.weights = [each for each in self.wrapped.parameters() if each.requires_grad]
        self.optimizer = torch.optim.AdamW(self.weights, spec.lr, weight_decay=spec.weight_decay)

    def _targets(self) -> list[str]:
        names = [
            name
            for name, module in self.model.network.named_modules()
            if isinstance(module, torch.nn.Linear) and name != "lm_head"
            if any(re.search(each, name) for each in self.spec.target_modules or [""])
        ]
        if not names:
            raise aitai.JobError("target_modules matches no linear layer.", "job.toml")
        return names

    def sample(self, chat: Sequence[aitai.Message]) -> tuple[torch.Tensor, torch.Tensor]:
        spec, prompts = self.spec, self.model.encode(chat).repeat(self.spec.group_size, 1)
        if (room := min(spec.max_completion_tokens, spec.seq_len - prompts.shape[1])) < 1:
            raise aitai.JobError("A prompt leaves no room for a reply. Raise seq_len.", "job.toml")
        free = {"do_sample": True, "temperature": spec.temperature, "top_k": 0, "top_p": 1.0}
        return prompts, self.model.extend(prompts, room, **free)

    def learn(self, prompts: torch.Tensor, replies: torch.Tensor, rewards: list[float]) -> None:
        inputs = torch.cat([prompts, replies[:, :-1]], 1)
        logits = self.wrapped(inputs, logits_to_keep=replies.shape[1]).logits
        logprobs = (logits / self.spec.temperature).log_softmax(-1).gather(-1, replies[..., None])
        stops = (replies == self.model.stop).int()
        sampled = stops.cumsum(1) - stops == 0
        advantages = logits.new_tensor(aitai.advantages(rewards))[:, None]
        (-(advantages * logprobs[..., 0] * sampled).sum() / self.spec.batch_size).backward()

    def step(self) -> None:
        if not torch.nn.utils.clip_grad_norm_(self.weights, self.spec.max_norm).isfinite():
            raise aitai.JobError("Training diverged. Lower trainer.optim.lr.")
        self.optimizer.step()
        self.optimizer.zero_grad()


class PeftBackend:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def open(self, context: aitai.Context) -> None:
        transformers.logging.disable_progress_bar()
        self._sandbox = context.sandbox

    async def train(self, request: aitai.TrainRequest) -> aitai.Trained:
        if request.turns > 1:
            raise aitai.ConfigError("This backend trains one turn. Use `local` for this family.")
        # Job code never runs here: the sandbox gives its prompts, and scores the replies.
        opening = aitai.open_taskset(
            request.job.files, self._sandbox, seconds=request.seconds, seed=request.seed
        )
        async with self._turn, opening as taskset:
            training = await asyncio.to_thread(Training, request)
            try:
                async with taskset.time_limit():
                    curve = await _steps(training, taskset, random.Random(request.seed))
            except TimeoutError:
                raise aitai.JobError("Training ran out of time. Use fewer steps.") from None
        weights = peft.get_peft_model_state_dict(training.wrapped, save_embedding_layers=False)
        safetensors.torch.save_file(weights, request.adapter / WEIGHTS)
        config = training.wrapped.peft_config["default"].to_dict()
        (request.adapter / CONFIG).write_text(json.dumps(config, default=sorted))
        prompts = tuple("\n".join(each.content for each in chat) for chat in taskset.prompts)
        return aitai.Trained(seconds=taskset.seconds, rewards=tuple(curve), prompts=prompts)

    async def generate(self, request: aitai.GenerateRequest) -> list[str]:
        async with self._turn:
            return await asyncio.to_thread(_generate, request)

    async def close(self) -> None:
        pass


async def _steps(training: Training, taskset: aitai.Taskset, rng: random.Random) -> list[float]:
    """Train, and give the mean reward of each step."""
    spec, curve = training.spec, []
    for _ in range(spec.max_steps):
        rewards: list[float] = []
        for _ in range(spec.batch_size // spec.group_size):
            index = rng.randrange(len(taskset.prompts))
            group = await asyncio.to_thread(training.sample, taskset.prompts[index])
            replies = training.model.decode(*group)
            rewards += await taskset.score([(index, reply) for reply in replies])
            await asyncio.to_thread(training.learn, *group, rewards[-len(replies) :])
        training.step()
        curve.append(statistics.fmean(rewards))
    return curve


def _generate(request: aitai.GenerateRequest) -> list[str]:
    model = Model(request.model, request.lead_in)
    if request.adapter:
        wrapped = peft.get_peft_model(
            model.network, peft.LoraConfig.from_pretrained(request.adapter)
        )
        weights = safetensors.torch.load_file(request.adapter / WEIGHTS)
        # peft passes over keys that do not fit, and the base model would be scored instead.
        wanted = peft.get_peft_model_state_dict(wrapped, save_embedding_layers=False)
        if weights.keys() != wanted.keys():
            raise aitai.InfraError(f"The adapter does not fit {request.model}.")
        peft.set_peft_model_state_dict(wrapped, weights)
    prompts = map(model.encode, request.chats)
    return [model.decode(each, model.extend(each, request.max_tokens))[0].text for each in prompts]
