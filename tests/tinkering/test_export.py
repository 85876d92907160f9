"""Exports of the architectures whose tensors transformers fuses, and Tinker does not."""

import asyncio
import json
from types import SimpleNamespace

import peft
import pytest
import safetensors.torch
import torch
import transformers
from tinker_cookbook import weights

from aitai import AitaiError, create_plugin
from tinkering.agent import table

RANK, EXPERTS, HIDDEN, INNER, VOCABULARY = 2, 3, 16, 8, 40
SIZES = {"vocab_size": VOCABULARY, "hidden_size": HIDDEN, "num_hidden_layers": 2, "head_dim": 8}
SIZES |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.3}
SIZES |= {"num_experts": EXPERTS, "num_experts_per_tok": 2, "moe_intermediate_size": INNER}


def qwen3_6():
    """The class of Qwen3.6-35B-A3B: a vision tower, linear and full attention, and experts."""
    text = SIZES | {"shared_expert_intermediate_size": INNER}
    text |= {"layer_types": ["linear_attention", "full_attention"]}
    text |= {"linear_key_head_dim": 4, "linear_value_head_dim": 4}
    text |= {"linear_num_key_heads": 1, "linear_num_value_heads": 2}
    vision = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1}
    vision |= {"out_hidden_size": HIDDEN, "patch_size": 2, "num_position_embeddings": 4}
    config = transformers.Qwen3_5MoeConfig(text_config=text, vision_config=vision)
    return transformers.Qwen3_5MoeForConditionalGeneration(config)


def qwen3_moe():
    return transformers.Qwen3MoeForCausalLM(transformers.Qwen3MoeConfig(**SIZES))


def raw_adapter(network):
    """Random weights for what Tinker trains, under the names that the cookbook reads."""
    shapes = {}
    for name, module in network.named_modules():
        name = name.replace("language_model.", "").replace("lm_head", "model.unembed_tokens")
        if name.endswith("in_proj_qkv"):
            for part, rows in {"q": 4, "k": 4, "v": 8}.items():
                shapes[name.removesuffix("qkv") + part] = (RANK, HIDDEN), (rows, RANK)
        elif name.endswith(".experts"):
            # The matrix on the side of the hidden state is shared by all experts.
            shapes[f"{name}.w1"] = shapes[f"{name}.w3"] = (1, RANK, HIDDEN), (EXPERTS, INNER, RANK)
            shapes[f"{name}.w2"] = (EXPERTS, RANK, INNER), (1, HIDDEN, RANK)
        elif name.endswith(("_proj", "in_proj_z", "unembed_tokens")):
            shapes[name] = (RANK, module.in_features), (module.out_features, RANK)
    return {
        f"base_model.model.{name}.lora_{half}.weight": torch.randn(shape) / 4
        for name, pair in shapes.items()
        for half, shape in zip("AB", pair, strict=True)
    }


def export(tinker, base, tensors, out):
    """Exports a checkpoint whose weights, as the server gives them, are `tensors`."""
    files = {
        "adapter_model.safetensors": safetensors.torch.save(tensors),
        "adapter_config.json": json.dumps({"r": RANK, "lora_alpha": 3}).encode(),
    }
    lora = SimpleNamespace(rank=RANK, files=lambda: files, copy=lambda optimizer: lora)
    tinker.saved[state := "tinker://run/weights/1"] = SimpleNamespace(lora=lora)
    (base / "tinker.json").write_text(json.dumps({"state": state}))
    policy = create_plugin("policy_trainer", "tinker", **table(tinker, model=str(base)))
    asyncio.run(policy.export(base, out))


@pytest.mark.parametrize("make", [qwen3_6, qwen3_moe])
def test_an_export_loaded_as_its_card_says_gives_the_merged_models_logits(tinker, tmp_path, make):
    base, out, merged = (tmp_path / name for name in ("base", "out", "merged"))
    torch.manual_seed(0)
    (network := make()).save_pretrained(base)
    tinker.base.tokenizer.save_pretrained(base)
    export(tinker, base, raw_adapter(network), out)
    raw = str(out / "tinker")
    weights.build_hf_model(base_model=str(base), adapter_path=raw, output_path=str(merged))

    tokens = torch.arange(VOCABULARY)[None]
    wanted = transformers.AutoModelForCausalLM.from_pretrained(merged)(tokens).logits
    exported = peft.AutoPeftModelForCausalLM.from_pretrained(out)
    assert exported(tokens).logits.allclose(wanted, atol=1e-4)
    with exported.disable_adapter():
        assert not exported(tokens).logits.allclose(wanted, atol=0.5)


@pytest.mark.parametrize(("old", "new"), [("self_attn.o_proj", "attn.out"), ("w3", "w4")])
def test_an_export_with_a_tensor_that_would_not_be_used_is_refused(tinker, tmp_path, old, new):
    (network := qwen3_6()).save_pretrained(tmp_path / "base")
    tensors = {name.replace(old, new): each for name, each in raw_adapter(network).items()}
    with pytest.raises(AitaiError, match=r"(?s)would not use \d+ of.*tinker://run/weights/1"):
        export(tinker, tmp_path / "base", tensors, tmp_path / "out")
    assert not (tmp_path / "out").exists()
