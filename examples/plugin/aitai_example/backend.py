"""A GPU backend in plain transformers and peft: slower than `local`, and short enough to read."""

import asyncio
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import peft
import safetensors.torch
import torch
import torch.nn.functional as F
import transformers

import aitai

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"

Chat = tuple[aitai.Message, ...]


class Model:
    def __init__(self, name: str, lead_in: str) -> None:
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        self.network: Any = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
        self.network.to("cuda" if torch.cuda.is_available() else "cpu")
        self.lead_in, self.stop = lead_in, self.tokenizer.eos_token_id

    def encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False))

    def prompt(self, chat: Chat) -> list[int]:
        text = self.tokenizer.apply_chat_template(
            [{"role": each.role, "content": each.content} for each in chat],
            add_generation_prompt=True,
            enable_thinking=False,
            tokenize=False,
        )
        return self.encode(text + self.lead_in)

    def extend(self, prompt: list[int], count: int, tokens: int, **sampling: Any) -> list[Any]:
        """`count` replies. Whatever the model's own defaults, only `sampling` shapes them."""
        settings = {"do_sample": False, "repetition_penalty": 1.0, "max_new_tokens": tokens}
        settings |= {"eos_token_id": self.stop, "pad_token_id": self.stop, **sampling}
        prompts = torch.tensor([prompt] * count, device=self.network.device)
        whole = self.network.generate(prompts, attention_mask=torch.ones_like(prompts), **settings)
        padded = whole[:, len(prompt) :].tolist()
        return [each[: each.index(self.stop) + 1] if self.stop in each else each for each in padded]

    def decode(self, prompt: list[int], reply: list[int]) -> aitai.Completion:
        text, cut = self.tokenizer.decode(reply, skip_special_tokens=True), self.stop not in reply
        return aitai.Completion(text, prompt_tokens=len(prompt), tokens=len(reply), truncated=cut)


class Trainer:
    """An `aitai.InnerTrainer`. aitai's inner loop orders the tasks, and scores the replies."""

    def __init__(self, request: aitai.TrainRequest) -> None:
        self.spec = spec = request.job.spec
        self.model = Model(spec.model, request.lead_in)
        torch.manual_seed(request.seed)
        config = peft.LoraConfig(r=spec.rank, lora_alpha=spec.alpha, target_modules=self._targets())
        self.wrapped = peft.get_peft_model(self.model.network, config)
        self.weights = [each for each in self.wrapped.parameters() if each.requires_grad]
        self.sampled: list[tuple[int, list[int], list[int]]] = []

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

    async def begin(self, stage: aitai.SftSpec | aitai.JobSpec, examples: object) -> None:
        self.max_norm = stage.max_norm
        self.optimizer = torch.optim.AdamW(self.weights, weight_decay=stage.weight_decay)

    async def imitate(self, batch: Sequence[aitai.Example], lr: float) -> float:
        model = self.model
        samples = [
            (1.0, model.prompt(e.chat), [*model.encode(e.completion), model.stop]) for e in batch
        ]
        return await asyncio.to_thread(self._step, samples, lr, 1.0)

    async def sample(self, chats: Mapping[int, Chat]) -> dict[int, aitai.Completion]:
        spec, replies = self.spec, {}
        free = {"do_sample": True, "temperature": spec.temperature, "top_k": 0, "top_p": 1.0}
        for chat in dict.fromkeys(chats.values()):
            prompt, rollouts = self.model.prompt(chat), [n for n in chats if chats[n] == chat]
            if (room := min(spec.max_completion_tokens, spec.seq_len - len(prompt))) > 0:
                group = await asyncio.to_thread(
                    self.model.extend, prompt, len(rollouts), room, **free
                )
                for rollout, reply in zip(rollouts, group, strict=True):
                    self.sampled.append((rollout, prompt, reply))
                    replies[rollout] = self.model.decode(prompt, reply)
        return replies

    async def reinforce(self, advantages: Sequence[float], lr: float) -> None:
        sampled, self.sampled = self.sampled, []
        if samples := [(advantages[n], *tokens) for n, *tokens in sampled if advantages[n]]:
            await asyncio.to_thread(self._step, samples, lr, self.spec.temperature)

    def _step(self, samples: Sequence[Any], lr: float, temperature: float) -> float:
        """On the mean log-probability of the replies' tokens, each by its sample's weight."""
        count, total = sum(len(reply) for _, _, reply in samples), 0.0
        for weight, prompt, reply in samples:
            tokens = torch.tensor(prompt + reply, device=self.model.network.device)
            logits = self.wrapped(tokens[None, :-1], logits_to_keep=len(reply)).logits[0]
            entropy = F.cross_entropy(logits / temperature, tokens[len(prompt) :], reduction="sum")
            (loss := weight * entropy / count).backward()
            total += loss.item()
        if not torch.nn.utils.clip_grad_norm_(self.weights, self.max_norm).isfinite():
            raise aitai.JobError("Training diverged. Lower the learning rate.")
        self.optimizer.param_groups[0]["lr"] = lr
        self.optimizer.step()
        self.optimizer.zero_grad()
        return total


class PeftBackend:
    def __init__(self) -> None:
        self._turn = asyncio.Lock()

    async def open(self, context: aitai.Context) -> None:
        transformers.logging.disable_progress_bar()
        self._sandbox = context.sandbox

    async def train(self, request: aitai.TrainRequest) -> aitai.Trained:
        # Job code never runs here: the sandbox gives its prompts, and scores the replies.
        opening = aitai.open_taskset(
            request.job.files, self._sandbox, seconds=request.seconds, seed=request.seed
        )
        async with self._turn, opening as taskset:
            trainer = await asyncio.to_thread(Trainer, request)
            trained = await aitai.run_inner_loop(trainer, taskset, request)
        weights = peft.get_peft_model_state_dict(trainer.wrapped, save_embedding_layers=False)
        safetensors.torch.save_file(weights, request.adapter / WEIGHTS)
        config = trainer.wrapped.peft_config["default"].to_dict()
        (request.adapter / CONFIG).write_text(json.dumps(config, default=sorted))
        return trained

    async def generate(self, request: aitai.GenerateRequest) -> list[str]:
        async with self._turn:
            return await asyncio.to_thread(_generate, request)

    async def close(self) -> None:
        pass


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
    prompts = map(model.prompt, request.chats)
    return [model.decode(p, *model.extend(p, 1, request.max_tokens)).text for p in prompts]
