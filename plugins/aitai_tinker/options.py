"""The `[policy]` table of the `tinker` trainer."""

import attrs
from attrs.validators import ge, gt, le

MODEL = "Qwen/Qwen3.6-35B-A3B"


@attrs.frozen(kw_only=True)
class Prices:
    """US dollars for a million tokens, under the names that Tinker's price list uses."""

    prefill: float = attrs.field(validator=ge(0))
    cached_prefill: float = attrs.field(validator=ge(0))
    sample: float = attrs.field(validator=ge(0))
    train: float = attrs.field(validator=ge(0))
    storage: float = attrs.field(default=0.10, validator=ge(0))
    """For a gigabyte kept for 30 days. It is the same for every model."""


# For MODEL, as of October 2026. docs/full-size.md says where they come from.
PRICES = Prices(prefill=0.54, cached_prefill=0.108, sample=1.335, train=1.177)


@attrs.frozen(kw_only=True)
class Options:
    """There is no temperature: Tinker trains at 1, and any other would skew the ratios."""

    model: str = MODEL
    renderer: str | None = None
    """A renderer of the cookbook. By default, the one that it recommends for the model."""
    rank: int = attrs.field(default=8, validator=ge(1))
    lr: float = attrs.field(default=4e-5, validator=gt(0))
    context_tokens: int = attrs.field(default=32768, validator=ge(2))
    """The longest that a conversation may grow, which bounds what an episode can cost."""
    adapter: str | None = None
    """A checkpoint folder of an earlier run, or a tinker:// path. Only its weights are taken."""
    checkpoint_days: int = attrs.field(default=90, validator=[ge(1), le(3650)])
    """How long Tinker keeps each checkpoint, from when it is saved."""
    prices: Prices | None = None

    def __attrs_post_init__(self) -> None:
        if self.prices is None and self.model != MODEL:
            raise ValueError(
                f"A budget needs the prices of {self.model}. Copy them from Tinker's price list "
                "into [policy.prices]: prefill, cached_prefill, sample and train, each in dollars "
                "for a million tokens."
            )
