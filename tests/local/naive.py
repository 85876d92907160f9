"""The textbook computation, by plain transformers and peft: one sequence at a time, no cache."""

import peft
import torch
import transformers


def load(model, adapter):
    base = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    return peft.PeftModel.from_pretrained(base, adapter, is_trainable=True).eval()


def logprobs(network, prompt, tokens, temperature=1.0, masks=None):
    logits = network(torch.tensor([[*prompt, *tokens]])).logits[0, len(prompt) - 1 : -1]
    if masks is not None:
        logits = logits.masked_fill(~masks, -torch.inf)
    return (logits / temperature).log_softmax(-1)[range(len(tokens)), list(tokens)]


def gradient(network, terms):
    """`terms` are (advantage, logprobs now, logprobs when sampled), over the tokens with a loss."""
    count = sum(len(now) for _, now, _ in terms)
    total = sum(
        advantage * (now - torch.tensor(then)).exp().sum() for advantage, now, then in terms
    )
    (-total / count).backward()
    return {
        name.replace(".default.", "."): weight.grad
        for name, weight in network.named_parameters()
        if weight.requires_grad
    }


def assert_same(ours, theirs, within=2e-4):
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert expected.norm() > 0, name
        assert (ours[name] - expected).norm() <= within * expected.norm(), name


def disturb(adapter):
    """A fresh adapter has B = 0, which would hide any fault in the gradient of A."""
    generator = torch.Generator().manual_seed(1)
    with torch.no_grad():
        for weight in adapter.weights.values():
            weight += 0.03 * torch.randn(weight.shape, generator=generator)


def catch_gradient(monkeypatch, adapter):
    """Records the gradient in place of the optimizer's step."""
    caught = {}

    def step(optimizer, *_):
        caught.update({name: weight.grad.clone() for name, weight in adapter.weights.items()})
        optimizer.zero_grad()

    monkeypatch.setattr("aitai_local.model.grpo.step", step)
    return caught


def in_16_bits(folder):
    """A model of the same depth that our own kernels run."""
    config = transformers.AutoConfig.from_pretrained(folder, head_dim=16)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).bfloat16().save_pretrained(f"{folder}-16")
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(f"{folder}-16")
    return f"{folder}-16"
