"""What Tinker's tokens cost, before a run and during it."""

import os

import attrs
import structlog
from tinker_cookbook.utils import cost_estimation

from aitai import Quote, Workload
from aitai_tinker.options import PRICES, Options, Prices

log = structlog.get_logger()

# At the default limits and prices this gives the $0.21 an episode that ai-trains-ai reported.
TYPICAL_SHARE_OF_BOUND = 0.2


def quote(options: Options, workload: Workload) -> Quote:
    prices, context = options.prices or PRICES, options.context_tokens
    # At worst each turn fills the context, misses the cache and is trained on by itself.
    read = workload.max_turns * context * (prices.prefill + prices.train)
    bound = (read + workload.max_tokens * prices.sample) / 1e6
    return Quote(
        expected_usd=workload.episodes * TYPICAL_SHARE_OF_BOUND * bound,
        episode_usd=bound,
        basis=(
            f"Tinker: ${prices.prefill:g}, ${prices.sample:g} and ${prices.train:g} for a million "
            f"tokens read, sampled and trained. An episode costs at most ${bound:.2f}; the "
            f"estimate assumes {TYPICAL_SHARE_OF_BOUND:.0%} of that."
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
        for kind, price in attrs.asdict(prices).items()
        if (rate := getattr(listed, f"{kind}_usd_per_million")) > price
    }
    if higher:
        log.warning("Tinker lists higher prices than policy.prices, so those are charged", **higher)
    return attrs.evolve(prices, **higher)
