"""Loads an encoder: BERT, or one of its kin."""

import torch
import transformers

from aitai_local.model import devices, linear, models


class EncoderModel(models.Model):
    @property
    def is_encoder(self) -> bool:
        return True


def load_encoder(name: str, device: str) -> models.Model:
    """It is small, so it stays in float32."""
    network = models.pretrained(transformers.AutoModel, name, dtype=torch.float32)
    network.pooler = None
    network.to(device := devices.resolve(device)).eval().requires_grad_(False)
    if device == "cpu":
        linear.accelerate(network)
    # RoBERTa and MPNet number their positions from just after that of the padding.
    positions = network.embeddings.position_embeddings
    unused = 0 if positions.padding_idx is None else positions.padding_idx + 1
    tokenizer = models.pretrained(transformers.AutoTokenizer, name)
    return EncoderModel(name, network, tokenizer, frozenset(), positions.num_embeddings - unused)
