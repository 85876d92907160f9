"""What Tinker's tokens and storage cost, before a run and during it."""

import math
import os

import attrs
import structlog
from tinker_cookbook import hyperparam_utils
from tinker_cookbook.utils import cost_estimation

from aitai import Quote, Workload
from aitai_tinker.options import PRICES, Options, Prices

log = structlog.get_logger()

# At the default limits and prices this gives the $0.21 an episode that ai-trains-ai reported.
TYPICAL_SHARE_OF_BOUND = 0.2
TOKEN_KINDS = ("prefill", "cached_prefill", "sample", "train")
WEIGHT_BYTES = 4
STATE_BYTES = 3 * WEIGHT_BYTES
"""A checkpoint holds each weight, and Adam's two moments of it."""


def gigabyte_months(size: int, days: float) -> float:
    return size / 1e9 * days / 30


def parameters(options: Options) -> int:
    """The adapter's number of weights, or 0 for a model that the cookbook does not know."""
    try:
        return hyperparam_utils.get_lora_param_count(options.model, options.rank)
    except ValueError:
        return 0


def quote(options: Options, workload: Workload) -> Quote:
    prices, context = options.prices or PRICES, options.context_tokens
    # At worst each turn fills the context, misses the cache and is trained on by itself.
    read = workload.max_turns * context * (prices.prefill + prices.train)
    bound = (read + workload.max_tokens * prices.sample) / 1e6
    size = parameters(options) * STATE_BYTES
    checkpoint = gigabyte_months(size, options.checkpoint_days) * prices.storage
    # A run saves before its first step, and after each. Those under way must all be paid for.
    saves = workload.steps and workload.steps + 1
    under_way = math.ceil(workload.steps * workload.in_flight / max(workload.episodes, 1))
    storage = f" A checkpoint expires after {options.checkpoint_days} days." if saves else ""
    storage += f" It costs about ${checkpoint:.2f} to store." if saves and size else ""
    return Quote(
        expected_usd=workload.episodes * TYPICAL_SHARE_OF_BOUND * bound + saves * checkpoint,
        episode_usd=bound,
        standing_usd=min(under_way + 1, saves) * checkpoint,
        basis=(
            f"Tinker: ${prices.prefill:g}, ${prices.sample:g} and ${prices.train:g} for a million "
            f"tokens read, sampled and trained. An episode costs at most ${bound:.2f}; the "
            f"estimate assumes {TYPICAL_SHARE_OF_BOUND:.0%} of that.{storage}"
        ),
    )


def current_prices(options: Options) -> Prices:
    """The configured prices, raised to Tinker's published ones where those are higher. Blocks."""
    prices = options.prices or PRICES
    # Tinker's list says nothing about another server.
    if os.environ.get("TINKER_BASE_URL"):
        return prices
    listed = cost_estimation.fetch_model_pricing(options.model, url=cost_estimation.PRICING_URL)
    if listed is None:
        return prices
    higher = {
        kind: rate
        for kind in TOKEN_KINDS
        if (rate := getattr(listed, f"{kind}_usd_per_million")) > getattr(prices, kind)
    }
    if higher:
        log.warning("Tinker lists higher prices than policy.prices, so those are charged", **higher)
    return attrs.evolve(prices, **higher)
