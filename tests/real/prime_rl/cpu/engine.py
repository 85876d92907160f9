"""The routes of prime-rl's vLLM server that aitai uses, with transformers behind them.

prime-rl's own class reads the config. Each reply is also added to the file $ENGINE_LOG. With
$ENGINE_VLLM, a folder of vLLM's source, its own classes read each request and write each reply.
"""

import copy
import functools
import json
import os
import sys
from pathlib import Path

import safetensors.torch
import torch
import transformers
from aiohttp import web
from prime_rl.configs.inference import InferenceConfig
from prime_rl.utils.config import cli

if VLLM := os.environ.get("ENGINE_VLLM"):
    sys.path.append(VLLM)
    from vllm.entrypoints.scale_out.token_in_token_out import protocol
    from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest

config = cli(InferenceConfig)
assert config.router is None and config.to_vllm().enable_lora
network = transformers.AutoModelForCausalLM.from_pretrained(config.model.name, dtype=torch.float32)
torch.set_grad_enabled(False)
adapters = {config.model.name: {}}


def forward(model, tokens, cache=None):
    def add(module, inputs, output, change):
        return output + inputs[0] @ change[0].T @ change[1].T

    hooks = [
        network.get_submodule(layer).register_forward_hook(functools.partial(add, change=change))
        for layer, change in adapters[model].items()
    ]
    output = network(torch.tensor([tokens]), past_key_values=cache, logits_to_keep=1)
    for hook in hooks:
        hook.remove()
    return output.logits[0, -1], output.past_key_values


@functools.lru_cache(32)
def prefill(model, salt, tokens):
    """Like vLLM's prefix cache, this outlives a change of weights unless the salt changes too."""
    return forward(model, tokens)


def require_kept(sent, parsed):
    """vLLM passes over a key that it does not know, so see that each arrived."""
    for key, value in sent.items():
        if isinstance(value, dict):
            require_kept(value, getattr(parsed, key))
        # vLLM has two ways to say that every token may be drawn.
        elif key != "top_k" or parsed.top_k > 0:
            assert getattr(parsed, key) == value, key


async def load_adapter(request):
    body = await request.json()
    if VLLM:
        require_kept(body, LoadLoRAAdapterRequest.model_validate(body))
    folder = Path(body["lora_path"])
    settings = json.loads((folder / "adapter_config.json").read_text())
    assert settings["r"] <= config.max_lora_rank
    weights = safetensors.torch.load_file(folder / "adapter_model.safetensors")
    adapters[body["lora_name"]] = {
        key.removeprefix("base_model.model.").removesuffix(".lora_A.weight"): (
            down,
            weights[key.replace("lora_A", "lora_B")] * settings["lora_alpha"] / settings["r"],
        )
        for key, down in weights.items()
        if "lora_A" in key and not os.environ.get("ENGINE_IGNORES_ADAPTERS")
    }
    return web.json_response({"status": "ok"})


async def generate(request):
    body = await request.json()
    if VLLM:
        require_kept(body, protocol.GenerateRequest.model_validate(body))
    asked, model, prompt = body["sampling_params"], body["model"], tuple(body["token_ids"])
    assert len(prompt) + asked["max_tokens"] <= config.model.max_model_len
    logits, cache = prefill(model, body["cache_salt"], prompt)
    cache, generator = copy.deepcopy(cache), torch.Generator().manual_seed(asked["seed"])
    tokens, logprobs = [], []
    while True:
        table = (logits / (asked["temperature"] or 1)).log_softmax(-1)
        greedy = asked["temperature"] == 0
        token = table.argmax() if greedy else torch.multinomial(table.exp(), 1, generator=generator)
        tokens.append(token.item())
        logprobs.append(table[token].item())
        if tokens[-1] in asked["stop_token_ids"] or len(tokens) == asked["max_tokens"]:
            break
        logits, cache = forward(model, tokens[-1:], cache)
    with Path(os.environ["ENGINE_LOG"]).open("a") as log:
        log.write(json.dumps({"prompt": prompt, "tokens": tokens}) + "\n")
    content = [{"token": "", "logprob": each} for each in logprobs]
    reply = {"choices": [{"index": 0, "token_ids": tokens, "logprobs": {"content": content}}]}
    return web.json_response(protocol.GenerateResponse(**reply).model_dump() if VLLM else reply)


async def health(request):
    return web.Response()


application = web.Application()
application.router.add_get("/health", health)
application.router.add_post("/load_lora_adapter", load_adapter)
application.router.add_post("/inference/v1/generate", generate)
web.run_app(application, host=config.server.host, port=config.server.port)
