"""Renting machines from a `Cloud`: pricing, booting, metering and ending them."""
