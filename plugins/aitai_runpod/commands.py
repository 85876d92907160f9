"""`aitai pods`: see and end the pods that aitai rented. Other pods are never touched."""

from collections.abc import Sequence

import click

from aitai import AitaiError
from aitai.cli import json_option, print_json
from aitai_prime_rl import Cloud, Pod
from aitai_runpod.options import RunpodOptions


def _account() -> Cloud:
    from aitai_runpod.account import Account

    return Account(RunpodOptions())


def _show(found: Sequence[Pod], as_json: bool, summary: str) -> None:
    fields = ("id", "name", "run", "status", "gpu", "usd_per_hour")
    if as_json:
        print_json([{field: getattr(pod, field) for field in fields} for pod in found])
        return
    for pod in found:
        click.echo(f"{pod.name}  {pod.id}  {pod.status}  {pod.gpu}  ${pod.usd_per_hour:.2f}/h")
    click.echo(summary)


@click.group()
def pods() -> None:
    """See and end the Runpod pods that aitai rented."""


@pods.command("list")
@json_option
def list_pods(as_json: bool) -> None:
    """List aitai's pods, of every run."""
    found = [pod for pod in _account().pods() if pod.run]
    total = sum(pod.usd_per_hour for pod in found if not pod.stopped)
    _show(found, as_json, f"{len(found)} of aitai's pods, at ${total:.2f} an hour.")


@pods.command()
@click.option("--run", metavar="ID", help="Only this run's pods, as `pods list` names it.")
@json_option
def reap(run: str | None, as_json: bool) -> None:
    """End aitai's pods. A run that is still going will rent new ones."""
    account, ended, failures = _account(), [], []
    for pod in account.pods():
        if pod.run and run in (None, pod.run):
            try:
                account.terminate(pod.id)
                ended.append(pod)
            except AitaiError as error:
                failures.append(f"Could not end {pod.name}. {error}")
    _show(ended, as_json, f"Ended {len(ended)} of aitai's pods.")
    if failures:
        raise AitaiError("\n".join([*failures, "Try again, or end them in Runpod's console."]))
