"""Finds what would make a run on rented pods fail, without renting anything."""

import difflib
from collections.abc import Iterator, Sequence

import huggingface_hub

from aitai import AitaiError, Check
from aitai_prime_rl.cloud import Cloud
from aitai_prime_rl.options import RentalOptions
from aitai_prime_rl.rental import image, supply


def problems(cloud: Cloud, options: RentalOptions, models: Sequence[str]) -> list[str]:
    try:
        found = list(_account(cloud, options))
    except AitaiError as error:
        return [str(error)]
    try:
        image.pinned(options.image)
    except AitaiError as error:
        found.append(str(error))
    return [*found, *_models(models)]


def gpu_checks(cloud: Cloud, options: RentalOptions) -> Iterator[Check]:
    """How each GPU type stands. They pass, since it is `problems` that says if none will do."""
    for gpu in options.gpus:
        try:
            offer = cloud.offer(gpu)
        except AitaiError:
            continue
        if reason := supply.obstacle(offer, options):
            yield Check(gpu, True, f"It is passed over: it {reason}.")
        else:
            yield Check(gpu, True, f"It costs ${offer.usd_per_hour:.3f} an hour with its disk.")


def _account(cloud: Cloud, options: RentalOptions) -> Iterator[str]:
    cloud.pods()
    balance = cloud.balance()
    if balance is not None and balance < options.max_usd_per_hour:
        yield f"{cloud.name} shows ${balance:.2f} of credit, less than one pod-hour. Add credit."
    known, reasons = cloud.gpu_types(), []
    for gpu in options.gpus:
        if gpu not in known:
            nearest = difflib.get_close_matches(gpu, known, n=3, cutoff=0)
            yield f"{cloud.name} has no GPU type {gpu!r}. The nearest are: {', '.join(nearest)}."
        elif reason := supply.obstacle(cloud.offer(gpu), options):
            reasons.append(f"{gpu} {reason}")
    if len(reasons) == len(options.gpus):
        yield (
            f"No pod can be rented now: {'; '.join(reasons)}. Try later, add to backend.gpus, or "
            "raise backend.max_usd_per_hour."
        )


def _models(models: Sequence[str]) -> Iterator[str]:
    # An absolute path is a folder inside the image.
    for model in (each for each in models if not each.startswith("/")):
        try:
            url = huggingface_hub.hf_hub_url(model, "config.json")
            huggingface_hub.get_hf_file_metadata(url, token=False)
        except Exception as error:
            cause = str(error).strip().split("\n")[0][:160]
            yield f"Pods download {model} from Hugging Face with no token, and that fails: {cause}"
