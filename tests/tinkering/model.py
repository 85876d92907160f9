"""The model behind the local Tinker server: a random Qwen3 with LoRA, in plain PyTorch."""

import contextlib
import copy
import json

import safetensors.torch
import torch
import transformers

from support import tiny

TARGETS = ("q_proj", "v_proj", "down_proj", "lm_head")
ALPHA = 32


def make_model(folder):
    tokenizer = tiny.make_tokenizer()
    tokenizer.add_tokens(["<think>", "</think>"])
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.15}
    torch.manual_seed(0)
    config = transformers.Qwen3Config(vocab_size=len(tokenizer), **sizes)
    network = transformers.Qwen3ForCausalLM(config)
    # Like a trained model it then has a few likely tokens, which a small batch can tell apart.
    network.model.norm.weight.data *= 4
    network.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


class Base:
    def __init__(self, folder):
        self.name = folder
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        self.network = transformers.Qwen3ForCausalLM.from_pretrained(folder).requires_grad_(False)
        self.layers = {n: m for n, m in self.network.named_modules() if n.endswith(TARGETS)}


class Lora:
    """An adapter with its optimizer."""

    def __init__(self, base, rank, seed):
        self.base, self.rank, self.weights = base, rank, {}
        generator = torch.Generator().manual_seed(seed or 0)
        for name, layer in base.layers.items():
            down = torch.randn(rank, layer.in_features, generator=generator) / layer.in_features
            self.weights[f"{name}.lora_A"] = down.requires_grad_()
            self.weights[f"{name}.lora_B"] = torch.zeros(layer.out_features, rank).requires_grad_()
        self.optimizer = torch.optim.AdamW(self.weights.values())

    def copy(self, optimizer):
        other = Lora(self.base, self.rank, 0)
        for name, values in self.weights.items():
            other.weights[name].data.copy_(values)
        if optimizer:
            other.optimizer.load_state_dict(copy.deepcopy(self.optimizer.state_dict()))
        return other

    @property
    def steps(self):
        return int(max((each["step"] for each in self.optimizer.state.values()), default=0))

    def flat(self):
        return torch.cat([each.detach().flatten() for each in self.weights.values()])

    def forward(self, tokens, **options):
        with contextlib.ExitStack() as hooks:
            for name, layer in self.base.layers.items():

                def add(_, inputs, output, name=name):
                    down, up = (self.weights[f"{name}.lora_{half}"] for half in "AB")
                    return output + inputs[0] @ down.T @ up.T * (ALPHA / self.rank)

                hooks.enter_context(layer.register_forward_hook(add))
            return self.base.network(torch.tensor([tokens]), use_cache=False, **options)

    def logprobs(self, tokens, targets):
        """Of `targets`, which follow the last so many of `tokens`."""
        logits = self.forward(tokens, logits_to_keep=len(targets)).logits[0]
        return logits.log_softmax(-1)[range(len(targets)), targets]

    @torch.no_grad()
    def sample(self, prompt, settings):
        generator = torch.Generator().manual_seed(settings.seed)
        tokens, logprobs = [], []
        while len(tokens) < settings.max_tokens and not set(tokens[-1:]) & set(settings.stop):
            output = self.forward(prompt + tokens, logits_to_keep=1)
            table = (output.logits[0, -1] / settings.temperature).log_softmax(-1)
            tokens.append(int(torch.multinomial(table.exp(), 1, generator=generator)))
            logprobs.append(float(table[tokens[-1]]))
        return tokens, logprobs

    def step(self, adam):
        self.optimizer.param_groups[0].update(
            lr=adam.learning_rate,
            betas=(adam.beta1, adam.beta2),
            eps=adam.eps,
            weight_decay=adam.weight_decay,
        )
        self.optimizer.step()
        self.optimizer.zero_grad()

    def files(self):
        """Under Tinker's names, which are not all PEFT's."""
        tensors = {
            f"base_model.model.{name.replace('lm_head', 'model.unembed_tokens')}.weight": v.detach()
            for name, v in self.weights.items()
        }
        return {
            "adapter_model.safetensors": safetensors.torch.save(tensors),
            "adapter_config.json": json.dumps({"r": self.rank, "lora_alpha": ALPHA}).encode(),
        }
