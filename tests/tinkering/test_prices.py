"""Tinker's price list counts only for the live service, so no open trainer can show its effect."""

import json

from tinker_cookbook.utils import cost_estimation

from aitai_tinker import money
from aitai_tinker.options import MODEL, Options


def test_a_published_price_above_the_configured_one_is_charged(monkeypatch, tmp_path):
    rates = {"prefill": "$0.01", "cached_prefill": 0, "sample": "$9", "train": 0}
    (listed := tmp_path / "models.json").write_text(json.dumps([{"tinker_id": MODEL, **rates}]))
    monkeypatch.delenv("TINKER_BASE_URL", raising=False)
    monkeypatch.setattr(cost_estimation, "PRICING_URL", listed.as_uri())
    prices = money.current_prices(Options())
    assert (prices.prefill, prices.sample) == (0.54, 9)
