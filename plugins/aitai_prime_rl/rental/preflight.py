"""Finds what would make a run on rented pods fail, without renting anything."""

import contextlib
import difflib
import re
from collections.abc import Iterator, Sequence

import httpx
import huggingface_hub

from aitai import AitaiError
from aitai_prime_rl.cloud import Cloud
from aitai_prime_rl.options import RentalOptions

MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)


def problems(cloud: Cloud, options: RentalOptions, models: Sequence[str]) -> list[str]:
    try:
        found = list(_account(cloud, options))
    except AitaiError as error:
        return [str(error)]
    return [*found, *_image(options.image), *_models(models)]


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
            continue
        offer = cloud.offer(gpu)
        if offer.usd_per_hour is None:
            reasons.append(f"{gpu} is not on offer with these options")
        elif offer.usd_per_hour > options.max_usd_per_hour:
            reasons.append(f"{gpu} costs ${offer.usd_per_hour:.3f} an hour with its disk")
        elif not offer.in_stock:
            reasons.append(f"{gpu} is out of stock")
    if len(reasons) == len(options.gpus):
        yield (
            f"No pod can be rented now: {'; '.join(reasons)}. Try later. A new run may also "
            "add to backend.gpus, or raise backend.max_usd_per_hour."
        )


def _image(image: str) -> Iterator[str]:
    """A pod whose image is missing is billed until its boot time runs out."""
    parts = re.fullmatch(r"(?:([^/]*[.:][^/]*)/)?([^:@]+)(?::([^@]+))?(?:@(.+))?", image)
    if not parts:
        yield f"backend.image is not the name of an image: {image}."
        return
    registry, name, tag, digest = parts.groups()
    if registry in (None, "docker.io"):
        registry, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if registry.startswith("127.") else "https"
    url = f"{scheme}://{registry}/v2/{name}/manifests/{digest or tag or 'latest'}"
    # That the registry cannot be reached from here says nothing about the pods.
    with (
        contextlib.suppress(httpx.HTTPError, ValueError, KeyError),
        httpx.Client(headers={"Accept": ", ".join(MANIFESTS)}, follow_redirects=True) as client,
    ):
        reply = client.head(url)
        if reply.status_code == 401:
            challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers["WWW-Authenticate"]))
            reply = client.get(challenge.pop("realm"), params=challenge)
            if reply.is_success:
                token = reply.json()["token"]
                reply = client.head(url, headers={"Authorization": f"Bearer {token}"})
        if reply.status_code in (401, 403, 404):
            yield (
                f"The image {image} is missing or private. Build Dockerfile.cuda of prime-rl "
                "v0.8.0, push it to a public registry, and name it in backend.image."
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
