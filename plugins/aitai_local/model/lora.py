"""Attaches LoRA layers to a loaded model, and saves and loads them as a PEFT adapter."""

import contextlib
import json
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import peft
import regex
import safetensors.torch
import torch
from transformers.pytorch_utils import Conv1D

from aitai import InfraError
from aitai.job import problems
from aitai_local.model import compute
from aitai_local.model.models import BUILDING, Model

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
VARIANTS = ("use_rslora", "use_dora", "alpha_pattern", "rank_pattern", "alora_invocation_tokens")


def linear_layers(model: Model) -> list[str]:
    head = model.network.get_output_embeddings()
    return [
        name
        for name, module in model.network.named_modules()
        if isinstance(module, torch.nn.Linear | Conv1D) and module is not head
    ]


def top_layers(model: Model, count: int) -> list[str]:
    """The linear layers of the top `count` blocks."""
    names = [name for name in linear_layers(model) if regex.search(r"\.\d+\.", name)]
    block = {name: int(regex.findall(r"\.(\d+)\.", name)[0]) for name in names}
    return [name for name in names if block[name] > max(block.values()) - count]


def matching(model: Model, patterns: Sequence[str] | None) -> list[str]:
    """The layers that a job's `target_modules` names, by prime-rl's rule."""
    return problems.matching(linear_layers(model), patterns, model.name)


class Adapter:
    """LoRA layers on `model`, until `detach` is called."""

    def __init__(
        self, model: Model, targets: Sequence[str], rank: int, alpha: float, seed: int = 0
    ) -> None:
        self.model = model
        self._config = {
            "peft_type": "LORA",
            "task_type": None if model.is_encoder else "CAUSAL_LM",
            "base_model_name_or_path": model.name,
            "r": rank,
            "lora_alpha": alpha,
            "target_modules": list(targets),
            "fan_in_fan_out": isinstance(model.network.get_submodule(targets[0]), Conv1D),
        }
        # peft walks all that it is given several times, so it gets only the targets.
        layers = torch.nn.ModuleList(map(model.network.get_submodule, targets))
        config = peft.LoraConfig(**self._config | {"target_modules": r"\d+"})
        with (
            compute.holding(BUILDING),
            torch.random.fork_rng(),
            warnings.catch_warnings(action="ignore"),
        ):
            torch.manual_seed(seed)
            peft.inject_adapter_in_model(config, layers)
        self.weights: dict[str, torch.nn.Parameter] = {}
        for target, layer in zip(targets, layers.eval(), strict=True):
            model.network.set_submodule(target, layer)
            for name, weight in layer.named_parameters(f"base_model.model.{target}"):
                if weight.requires_grad:
                    # In half precision, a step at a small learning rate would round to nothing.
                    weight.data = weight.data.float()
                    self.weights[name.replace(".default.", ".")] = weight

    @classmethod
    def open(cls, model: Model, folder: Path) -> "Adapter":
        """Attach a saved adapter. peft's own loader would pass over keys that do not match."""
        try:
            config = json.loads((folder / CONFIG).read_bytes())
            rank, alpha = config["r"], config["lora_alpha"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InfraError(f"{folder / CONFIG} is not a LoRA config ({error}).") from error
        if variant := next((key for key in VARIANTS if config.get(key)), None):
            raise InfraError(f"The adapter in {folder} sets {variant}, and is not plain LoRA.")
        saved = _read(folder)
        targets = [
            n for n in linear_layers(model) if f"base_model.model.{n}.lora_A.weight" in saved
        ]
        if not targets:
            raise InfraError(f"No weight of the adapter in {folder} fits {model.name}.")
        adapter = cls(model, targets, rank, alpha)
        adapter.load(folder)
        return adapter

    def is_like(self, folder: Path) -> bool:
        """Whether the adapter in `folder` has the same layers, rank and scale."""
        with contextlib.suppress(OSError, ValueError):
            return bool(json.loads((folder / CONFIG).read_bytes()) == self._config)
        return False

    def train_only(self, layers: Sequence[str]) -> None:
        """Freeze the adapter's weights on all other layers. They still apply, and are saved."""
        prefixes = tuple(f"base_model.model.{name}." for name in layers)
        for name, weight in self.weights.items():
            weight.requires_grad_(name.startswith(prefixes))

    def optimizer(self, weight_decay: float) -> torch.optim.Optimizer:
        """Each step gives its own learning rate."""
        return torch.optim.AdamW(self.weights.values(), 0, weight_decay=weight_decay, fused=True)

    def load(self, folder: Path) -> None:
        saved = _read(folder)
        for name in sorted(saved.keys() | self.weights.keys()):
            if _shape(saved.get(name)) != _shape(self.weights.get(name)):
                raise InfraError(
                    f"The adapter in {folder} does not fit {self.model.name}: {name} is "
                    f"{_shape(saved.get(name))} there and {_shape(self.weights.get(name))} here."
                )
        with torch.no_grad():
            for name, weight in self.weights.items():
                weight.copy_(saved[name])

    def save(self, folder: Path) -> None:
        tensors = {name: weight.detach().cpu() for name, weight in self.weights.items()}
        (folder / WEIGHTS).write_bytes(safetensors.torch.save(tensors, {"format": "pt"}))
        (folder / CONFIG).write_text(json.dumps(self._config, indent=2), "utf-8")


def merge(model: Model) -> None:
    """Add the adapter into the model's own weights, for good."""
    assert not model.lender, "Others use these weights."
    for module in model.network.modules():
        if isinstance(module, peft.tuners.lora.LoraLayer):
            module.merge()
    detach(model)


def detach(model: Model) -> None:
    """Put the base model back as it was loaded."""
    for name, module in list(model.network.named_modules()):
        if isinstance(module, peft.tuners.lora.LoraLayer):
            model.network.set_submodule(name, module.get_base_layer())


def _read(folder: Path) -> dict[str, torch.Tensor]:
    try:
        return safetensors.torch.load_file(folder / WEIGHTS)
    except (OSError, safetensors.SafetensorError) as error:
        raise InfraError(f"{folder / WEIGHTS} cannot be read ({error}).") from error


def _shape(tensor: Any) -> str:
    return "absent" if tensor is None else str(list(tensor.shape))
