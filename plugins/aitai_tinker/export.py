"""Turns weights on Tinker into a PEFT adapter that transformers loads in full.

Tinker trains separate adapters for projections that transformers holds in one tensor, and PEFT
passes over a name that it does not know. The cookbook's own converter writes the names of vLLM.
"""

import json
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import peft
import safetensors.torch
import torch
import transformers
from tinker_cookbook import weights

from aitai import AitaiError

WEIGHTS, CONFIG = "adapter_model.safetensors", "adapter_config.json"
RAW = "tinker"
PREFIX = "base_model.model."

FUSED = {
    "in_proj_qkv": ("in_proj_q", "in_proj_k", "in_proj_v"),
    "experts.gate_up_proj": ("experts.w1", "experts.w3"),
    "experts.down_proj": ("experts.w2",),
}
"""Each tensor of transformers, and the projections of Tinker that are its rows, in order."""
EXPERTS = {"experts.gate_up_proj": "experts.base_layer", "experts.down_proj": "experts"}
"""PEFT wraps the experts' module once for each of its tensors, and names the weights so."""

NOTES = f"""\
`{RAW}/` holds the adapter as Tinker saved it. From that folder, tinker-cookbook's
`weights.build_hf_model` makes a merged model, and `weights.build_lora_adapter` an adapter for vLLM.
"""

Pair = tuple[torch.Tensor, torch.Tensor]
"""The matrices A and B of one projection. For experts, each has a leading axis of experts."""


def write_adapter(state: str, model: str, out: Path, base_url: str | None) -> None:
    """Blocks."""
    with tempfile.TemporaryDirectory() as scratch:
        built = Path(scratch)
        weights.download(tinker_path=state, output_dir=str(built / RAW), base_url=base_url)
        _convert(built / RAW, model, built)
        try:
            _verify(built, model)
        except AitaiError as error:
            raise AitaiError(
                f"{error}\nThe weights are safe on Tinker. tinker-cookbook's weights.download "
                f"fetches them from {state}, and weights.build_hf_model merges them into the model."
            ) from error
        (built / "README.md").write_text(NOTES, "utf-8")
        shutil.copytree(built, out, dirs_exist_ok=True)


def _verify(folder: Path, model: str) -> None:
    """That PEFT will use every tensor, and miss none. On the meta device, no weight is loaded."""
    try:
        config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            network = transformers.AutoModelForCausalLM.from_config(config)
            adapted = peft.get_peft_model(network, peft.PeftConfig.from_pretrained(str(folder)))
            wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
    except (OSError, ValueError) as error:
        raise AitaiError(f"The adapter cannot be put on {model}: {str(error)[:300]}") from error
    saved = safetensors.torch.load_file(folder / WEIGHTS)
    if unused := sorted(n for n in saved if n not in wanted or saved[n].shape != wanted[n].shape):
        raise AitaiError(
            f"{model} would not use {len(unused)} of the adapter's {len(saved)} tensors, such as "
            f"{unused[0]}, so it would not behave as it was trained."
        )
    if absent := sorted(wanted.keys() - saved.keys()):
        raise AitaiError(f"The adapter lacks {len(absent)} of its tensors, such as {absent[0]}.")


def _convert(raw: Path, model: str, out: Path) -> None:
    settings = json.loads((raw / CONFIG).read_bytes())
    rank, alpha = settings["r"], settings["lora_alpha"]
    saved = {
        name.removeprefix(PREFIX).replace("model.unembed_tokens", "lm_head"): tensor
        for name, tensor in safetensors.torch.load_file(raw / WEIGHTS).items()
    }
    tensors, widths = {}, {}
    for target, parts in FUSED.items():
        for layer in _layers(saved, parts):
            pair = _fuse([_take(saved, f"{layer}.{part}") for part in parts])
            name = f"{layer}.{EXPERTS.get(target, target)}"
            tensors[f"{name}.lora_A.weight"], tensors[f"{name}.lora_B.weight"] = pair
            widths[target] = len(parts)
    # What is left has the same name on both sides. A tensor that is unknown stays, to be refused.
    modules = {name.rpartition(".lora_")[0] for name in saved} | (widths.keys() - EXPERTS.keys())
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": model,
        "r": rank,
        "lora_alpha": alpha,
        "target_modules": sorted(modules),
        "target_parameters": [each for each in EXPERTS if each in widths] or None,
        # Alpha grows with the rank, so that the scale of each part stays as it was trained.
        "rank_pattern": {target: rank * n for target, n in widths.items() if n > 1},
        "alpha_pattern": {target: alpha * n for target, n in widths.items() if n > 1},
    }
    (out / CONFIG).write_text(json.dumps(config, indent=2) + "\n", "utf-8")
    named = {PREFIX + name: each.contiguous() for name, each in (saved | tensors).items()}
    safetensors.torch.save_file(named, out / WEIGHTS, {"format": "pt"})


def _layers(saved: dict[str, torch.Tensor], parts: tuple[str, ...]) -> list[str]:
    """The modules that have all of these projections."""
    found = (re.fullmatch(rf"(.+)\.{parts[0]}\.lora_A\.weight", name) for name in saved)
    names = [f"{part}.lora_{half}.weight" for part in parts for half in "AB"]
    return [each[1] for each in found if each and all(f"{each[1]}.{n}" in saved for n in names)]


def _take(saved: dict[str, torch.Tensor], name: str) -> Pair:
    return saved.pop(f"{name}.lora_A.weight"), saved.pop(f"{name}.lora_B.weight")


def _fuse(pairs: list[Pair]) -> Pair:
    """One adapter that changes each part's rows as that part's own adapter did."""
    pairs = [(a, b) if a.ndim == 3 else (a[None], b[None]) for a, b in pairs]
    # Tinker shares one of the two matrices among all experts.
    experts = max(len(matrix) for pair in pairs for matrix in pair)
    down = torch.cat([a.expand(experts, -1, -1) for a, _ in pairs], dim=1)
    ups = [b.expand(experts, -1, -1) for _, b in pairs]
    up = torch.stack([torch.block_diag(*each) for each in zip(*ups, strict=True)])  # type: ignore[no-untyped-call]
    # PEFT stores A as (expert, rank) by input, and B as output by (rank, expert).
    return down.flatten(0, 1), up.permute(1, 2, 0).flatten(1)
