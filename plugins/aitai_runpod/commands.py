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
    fields = ("id", "name", "run", "renter", "status", "gpu", "usd_per_hour")
    if as_json:
        print_json([{field: getattr(pod, field) for field in fields} for pod in found])
        return
    for pod in found:
        price, run = f"${pod.usd_per_hour:.2f}/h", f"run {pod.run} ({pod.renter})"
        click.echo(f"{pod.name}  {pod.id}  {pod.status}  {pod.gpu}  {price}  {run}")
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
@click.option("--run", metavar="ID", help="Only this run's pods, even those rented elsewhere.")
@json_option
def reap(run: str | None, as_json: bool) -> None:
    """End the pods that a crash left behind. Those of a live run are left alone."""
    account, ended, failures = _account(), [], []
    for pod in (each for each in account.pods() if each.run and run in (None, each.run)):
        if pod.renter == "live":
            click.echo(f"Left {pod.name}: its run is live. Stop the run to end it.", err=True)
        elif not (run or pod.is_abandoned):
            fix = f"If its run is over, end it with `aitai pods reap --run {pod.run}`."
            click.echo(
                f"Left {pod.name}: a run on another machine may be using it. {fix}", err=True
            )
        else:
            try:
                account.terminate(pod.id)
                ended.append(pod)
            except AitaiError as error:
                failures.append(f"Could not end {pod.name}. {error}")
    _show(ended, as_json, f"Ended {len(ended)} of aitai's pods.")
    if failures:
        raise AitaiError("\n".join([*failures, "Try again, or end them in Runpod's console."]))
