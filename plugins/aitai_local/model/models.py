"""Loads a Hugging Face model, and speaks its chat template."""

import contextlib
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import attrs
import torch
import transformers
from huggingface_hub import try_to_load_from_cache

from aitai import ConfigError, Message
from aitai_local.model import compute, devices
from aitai_local.model.forward import Forward, Tokens
from aitai_local.model.plain import PlainForward
from aitai_local.model.tree import forward as tree
from aitai_local.model.tree.layers import Arithmetic, Kernels
from aitai_local.model.tree.packed_layers import TorchKernels
from aitai_local.model.tree.torch_layers import TorchLayers

FALLBACK_TEMPLATE = (
    "{% for m in messages %}{{ m.role }}: {{ m.content }}{{ eos_token }}\n{% endfor %}assistant:"
)

BUILDING = threading.Lock()
"""Held to load a model or add layers to it: both use PyTorch's global random state and defaults."""


@attrs.frozen
class Model:
    name: str
    network: Any
    tokenizer: Any
    stops: frozenset[int]
    context: int
    kernels: Kernels | None = None
    """None if the network's own modules do the products."""
    arithmetic: Arithmetic = "float32"
    """That of the kernels."""
    lender: "Model | None" = None
    """Kept loaded for as long as this borrows its weights."""

    @property
    def is_encoder(self) -> bool:
        return False

    @property
    def end(self) -> int:
        """The token with which the model is taught to stop."""
        end: int | None = self.tokenizer.eos_token_id
        return min(self.stops) if end is None else end

    def forward(self, *, whole: bool = False) -> Forward:
        """A forward pass with an empty cache, for the adapter that is attached now.

        One that is only for `whole` sequences cannot sample, and remembers far more of them.
        """
        if not tree.supports(self.network):
            return PlainForward(self.network)
        kind = tree.WholeForward if whole else tree.TreeForward
        layers = (
            self.kernels.layers(self.network, self.arithmetic)
            if self.kernels
            else TorchLayers(self.network)
        )
        return kind(self.name, self.network.config, layers)

    def render(self, messages: Sequence[Message], *, thinking: bool = False) -> str:
        """The chat as text, up to the start of the next reply."""
        text: str = self.tokenizer.apply_chat_template(
            [{"role": each.role, "content": each.content} for each in messages],
            chat_template=None if self.tokenizer.chat_template else FALLBACK_TEMPLATE,
            add_generation_prompt=True,
            enable_thinking=thinking,
            tokenize=False,
        )
        return text

    def encode(self, text: str) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int], *, keep_stop: bool = False) -> str:
        if tokens and tokens[-1] in self.stops and not keep_stop:
            tokens = tokens[:-1]
        text: str = self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False)
        return text


_lenders: weakref.WeakValueDictionary[tuple[str, str], Model] = weakref.WeakValueDictionary()


def borrow(
    name: str, device: str, *, arithmetic: Arithmetic | Literal["auto"] = "float32"
) -> Model:
    """A model that takes an adapter of its own, on base weights that others share.

    It is quicker than one from `load`, but an adapter must never be merged into it.
    """
    with compute.holding(BUILDING):
        key = (name, devices.resolve(device))
        lender = _lenders[key] = _lenders.get(key) or load(*key, pack=True)
    arithmetic = lender.kernels.arithmetic(arithmetic) if lender.kernels else "float32"
    return attrs.evolve(lender, network=_copy(lender.network), arithmetic=arithmetic, lender=lender)


def _copy(module: torch.nn.Module) -> torch.nn.Module:
    """New modules around the same tensors and config."""
    new = object.__new__(type(module))
    for name, value in vars(module).items():
        vars(new)[name] = value.copy() if isinstance(value, dict | set) else value
    new._modules.update({name: _copy(each) for name, each in module.named_children()})
    return new


def load(name: str, device: str, *, pack: bool = False) -> Model:
    """With `pack`, a Llama or Qwen model on the CPU keeps its type, and gets kernels."""
    device = devices.resolve(device)
    dtype, pack = devices.dtype(device), pack and device == "cpu"
    network = pretrained(transformers.AutoModelForCausalLM, name, dtype="auto" if pack else dtype)
    tokenizer = pretrained(transformers.AutoTokenizer, name)
    network.to(device).eval().requires_grad_(False)
    kernels = None
    if pack and tree.supports(network):
        kernels = _native_kernels(network) or TorchKernels(network)
    elif device == "cpu":
        network.float()
    ends = network.generation_config.eos_token_id
    stops = {tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
    context = getattr(network.config, "max_position_embeddings", None) or 2**20
    return Model(name, network, tokenizer, frozenset(stops), context, kernels)


def _native_kernels(network: Any) -> Kernels | None:
    try:
        from aitai_local.native.layers import kernels_for
    except ModuleNotFoundError:
        return None
    return kernels_for(network)


def config(name: str) -> Any:
    """Only the model's config is fetched, so this checks a name cheaply."""
    return pretrained(transformers.AutoConfig, name)


def depth(name: str) -> int:
    """The number of layers."""
    return int(config(name).get_text_config().num_hidden_layers)


def pretrained(kind: Any, name: str, **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    options["trust_remote_code"] = False
    try:
        # A downloaded copy is quicker, works offline and cannot change in mid-run. A tokenizer
        # whose files are absent would load empty instead of failing, so look for them first.
        if kind is not transformers.AutoTokenizer or _has_tokenizer(name):
            with contextlib.suppress(OSError):
                return kind.from_pretrained(name, local_files_only=True, **options)
        return kind.from_pretrained(name, **options)
    except Exception as error:
        cause = str(error).strip().split("\n")[0][:160].rstrip(".")
        raise ConfigError(
            f"Could not load the model {name} ({cause}). Check its name on huggingface.co or its "
            "folder's path, and the connection. A gated model needs HF_TOKEN."
        ) from error


def _has_tokenizer(name: str) -> bool:
    files = ("tokenizer.json", "tokenizer_config.json")
    return Path(name).is_dir() or all(try_to_load_from_cache(name, each) for each in files)
