"""A tiny Qwen3 that ends a turn with one of two calls, each about half the time."""

import torch
import transformers

from tinkering.agent import xml
from tinkering.model import make_model

RENDERER = "qwen3_5_disable_thinking"
CALLS = [xml("submit"), xml("list_files")]


def make_agent(folder):
    """Each call is one token, so a few seconds of supervised learning teach both."""
    make_model(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens(CALLS)
    config = transformers.AutoConfig.from_pretrained(folder)
    config.update({"vocab_size": len(tokenizer), "initializer_range": 0.02})
    network = transformers.Qwen3ForCausalLM(config)
    opening = tokenizer.encode("<|im_start|>assistant\n<think>\n\n</think>\n\n")
    replies = [tokenizer.encode(call + tokenizer.eos_token) for call in CALLS]
    endings = torch.tensor([opening + reply for reply in replies] * 8)
    # With attention left at zero, a long prompt cannot lead it astray.
    for layer in network.model.layers:
        layer.self_attn.o_proj.weight.requires_grad_(False).zero_()
    optimizer = torch.optim.Adam(network.parameters(), lr=0.01)
    for _ in range(200):
        logits = network(endings).logits[:, -3:-1]
        torch.nn.functional.cross_entropy(
            logits.flatten(0, 1), endings[:, -2:].flatten()
        ).backward()
        optimizer.step()
        optimizer.zero_grad()
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)
