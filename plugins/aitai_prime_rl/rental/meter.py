"""Charges for pods as time passes, and keeps on disk what a killed run would otherwise forget."""

import json
import os
import time
from pathlib import Path

import attrs

from aitai import Ledger


@attrs.define(kw_only=True)
class Rental:
    usd_per_hour: float
    paid_until: float
    id: str | None = None
    """None until the cloud has confirmed that the pod exists."""
    contacted: bool = False
    episode: str | None = None


class Meter:
    def __init__(self, folder: Path, ledger: Ledger) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self._path, self._ledger = folder / "pods.json", ledger
        saved = json.loads(self._path.read_bytes()) if self._path.exists() else {}
        self.rentals = {name: Rental(**each | {"episode": None}) for name, each in saved.items()}

    def start(self, name: str, usd_per_hour: float, since: float) -> Rental:
        self.rentals[name] = rental = Rental(usd_per_hour=usd_per_hour, paid_until=since)
        self.save()
        return rental

    def bill(self, name: str, episode: str | None) -> None:
        """Charge the pod's time to `episode` from now on."""
        if (rental := self.rentals.get(name)) and rental.episode != episode:
            self._charge(rental, time.time())
            rental.episode = episode
            self.save()

    def reprice(self, name: str, usd_per_hour: float) -> None:
        """When the price changed is not known, so the time until now is charged at the higher."""
        rental = self.rentals[name]
        if usd_per_hour < rental.usd_per_hour:
            self._charge(rental, time.time())
            self.save()
        rental.usd_per_hour = usd_per_hour

    def tick(self) -> None:
        for rental in self.rentals.values():
            if rental.id:
                self._charge(rental, time.time())
        self.save()

    def stop(self, name: str, ended: float) -> None:
        if rental := self.rentals.pop(name, None):
            self._charge(rental, ended)
            self.save()

    def _charge(self, rental: Rental, until: float) -> None:
        if (seconds := until - rental.paid_until) > 0:
            usd = seconds * rental.usd_per_hour / 3600
            self._ledger.charge("gpu_seconds", seconds, usd, rental.episode)
            rental.paid_until = until

    def save(self) -> None:
        draft = self._path.with_suffix(".draft")
        with draft.open("w") as file:
            json.dump({name: attrs.asdict(each) for name, each in self.rentals.items()}, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._path)
