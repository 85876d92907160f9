"""A job's curves and replies, from the files in its episode's folder. An older run has none."""

import collections
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from aitai.job.evidence import HIDDEN, TRAINING

REPLIES, ITEMS = 5, 6


def _read(path: Path) -> list[Any]:
    try:
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    except (OSError, ValueError):
        return []


def curves(folder: Path) -> dict[str, list[float]]:
    """By name, beside the mean reward."""
    found: dict[str, list[float]] = {}
    for seen in _read(folder / TRAINING):
        steps = seen["steps"]
        names = dict.fromkeys(name for each in steps for name in each["parts"])
        for name in names if len(names) > 1 else ():
            found[f"reward {name}"] = [each["parts"].get(name, 0) for each in steps]
        found["flat groups"] = [each["flat"] for each in steps]
        found["cut replies"] = [each["cut"] for each in steps]
        found["supervised loss"] = seen["losses"]
    return {name: [round(value, 3) for value in each] for name, each in found.items() if each}


def texts(folder: Path) -> Iterator[tuple[str, str]]:
    """Each with its title."""
    for seen in _read(folder / TRAINING):
        if groups := seen["groups"]:
            places = dict.fromkeys([0, len(groups) // 2, len(groups) - 1])
            yield "replies in training", "\n\n".join(_group(groups[each]) for each in places)
        yield from ((key, seen[key]) for key in ("printed", "crash") if seen[key])
    if items := sorted(_read(folder / HIDDEN), key=lambda each: each["post"])[:ITEMS]:
        yield "the hidden items that scored least", "\n\n".join(map(_item, items))


def _group(group: dict[str, Any]) -> str:
    counts = collections.Counter(zip(group["rewards"], group["replies"], strict=True))
    lines = [
        f"  {reward:7.3g}  {count:3} x {reply!r}"
        for (reward, reply), count in sorted(counts.items(), reverse=True)[:REPLIES]
    ]
    return "\n".join([f"Step {group['step']}: {group['prompt']}", *lines])


def _item(item: dict[str, Any]) -> str:
    return (
        f"{item['prompt']}\n  answer: {item['answer']!r}\n"
        f"  before: {item['before']!r}, for {item['pre']:g}\n"
        f"  after:  {item['after']!r}, for {item['post']:g}"
    )
