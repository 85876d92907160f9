"""The warm start of an agent, and the baselines to judge it by."""

import importlib.util
import re
from collections.abc import Mapping
from typing import Any

import click

from aitai import Plugin, Policy, hookimpl
from aitai_agent import reference
from aitai_agent.baseline import Baseline, BaselineOptions
from aitai_agent.warm_start import warm_start_agent, warm_start_command

__all__ = ["warm_start_agent"]


def _named(place: str) -> dict[str, Any] | None:
    if not (found := re.fullmatch(r"rival:(?:(fixed|random)|tpe-([1-9]\d{0,2}))", place)):
        return None
    trials = int(found[2] or 1)
    episode = {"episode.experiments": trials, "episode.max_turns": trials + 4}
    return {"method": found[1] or "tpe", "trials": trials, **episode}


def _conflict(settings: Mapping[str, Any]) -> str | None:
    trials = settings["policy.trials"]
    if trials > 1 and settings["policy.method"] != "tpe":
        return 'policy.trials is for policy.method = "tpe". Leave it out.'
    if trials != settings["episode.experiments"]:
        return f"Each of a baseline's trials is an experiment. Set episode.experiments = {trials}."
    if trials > 1 and not importlib.util.find_spec("optuna"):
        return "The TPE baseline needs Optuna. Install it: pip install 'aitai[tpe]'."
    return None


@hookimpl
def aitai_policy_trainers() -> list[Plugin[Policy]]:
    about = "A fixed job, a random one or a search, to compare an agent with."
    return [
        Plugin("rival", about, Baseline, options=BaselineOptions, conflict=_conflict, opens=_named),
        reference.PLUGIN,
    ]


@hookimpl
def aitai_commands() -> list[click.Command]:
    return [warm_start_command]
