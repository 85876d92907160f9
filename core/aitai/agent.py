"""Which agent to use outside a run: the config's own, a run's, an adapter or an endpoint."""

import json
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import attrs

from aitai import config as configs
from aitai.config import Config
from aitai.errors import ConfigError
from aitai.job.adapter import CONFIG
from aitai.registry import Registry
from aitai.store.reader import DATABASE, RunReader


@attrs.frozen
class Agent:
    config: Config
    checkpoint: Path | None = None

    @property
    def name(self) -> str:
        policy = self.config.policy
        weights = self.checkpoint or policy.options.get("adapter")
        mode = policy.options.get("mode")
        parts = [policy.options.get("model"), f"on {policy.name}", weights and f"from {weights}"]
        return " ".join(str(each) for each in parts if each) + (f", {mode} mode" if mode else "")


def find_agent(
    place: str | None,
    config: Path | None,
    settings: Sequence[str],
    registry: Registry,
    inherited: Collection[str],
) -> Agent:
    """A run lends the `inherited` tables of its config. `config`, then `settings`, go over them."""
    table, checkpoint = _locate(place, inherited) if place else ({}, None)
    for key, value in configs.override(configs.read_table(config), settings).items():
        old = table.get(key)
        # The options of one plugin mean nothing to another.
        alike = old and isinstance(value, dict) and value.get("name") in (None, old.get("name"))
        if old and key == "policy" and not alike:
            raise ConfigError(f"{place} uses the policy {old['name']}. Leave out policy.name.")
        table[key] = old | value if alike else value
    return Agent(configs.resolve(table, registry), checkpoint)


def _locate(place: str, inherited: Collection[str]) -> tuple[dict[str, Any], Path | None]:
    if place.startswith(("http://", "https://")):
        return {"policy": {"name": "endpoint", "url": place}}, None
    path = Path(place).resolve()
    run = path.parents[1] if path.parent.name == "checkpoints" and path.is_dir() else path
    if (run / DATABASE).is_file():
        with RunReader(run) as store:
            stored = configs.to_table(store.config())
            checkpoint = store.checkpoint() if run == path else path
        if checkpoint is None or not checkpoint.is_dir():
            raise ConfigError(f"The run {place} has no checkpoint. Resume it, or give another.")
        return {key: stored[key] for key in inherited}, checkpoint
    try:
        model = json.loads((path / CONFIG).read_bytes()).get("base_model_name_or_path")
    except (OSError, ValueError, AttributeError):
        raise ConfigError(
            f"{place} is not an agent. Give a run's folder, one of its checkpoints, a PEFT "
            f"adapter's folder with its {CONFIG}, or the http(s) URL of a chat server."
        ) from None
    policy = {"name": "local", "adapter": str(path), **({"model": model} if model else {})}
    return {"policy": policy}, None
