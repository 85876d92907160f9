"""Asks an image's registry for its digest. A pod whose image is missing is billed as it waits."""

import hashlib
import json
import re
from pathlib import Path

import httpx

from aitai import AitaiError, ConfigError
from aitai_prime_rl.options import IMAGE

MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
TIMEOUT_SECONDS = 30


def pinned(image: str) -> str:
    """The image as NAME:TAG@DIGEST. One that has a digest is trusted if its registry is down."""
    parts = re.fullmatch(r"(?:([^/]*[.:][^/]*)/)?([^:@]+)(?::([^@]+))?(?:@(.+))?", image)
    if not parts:
        raise ConfigError(f"backend.image is not the name of an image: {image}.")
    registry, name, tag, digest = parts.groups()
    if registry in (None, "docker.io"):
        registry, name = "registry-1.docker.io", name if "/" in name else f"library/{name}"
    scheme = "http" if registry.startswith("127.") else "https"
    try:
        reply = _manifest(f"{scheme}://{registry}/v2/{name}/manifests/{digest or tag or 'latest'}")
        if reply.status_code in (401, 403, 404):
            other = "a public build of prime-rl's Dockerfile.cuda" if image == IMAGE else IMAGE
            raise AitaiError(
                f"The image {image} is missing or private, so nothing is rented. Set "
                f'backend.image to {other}. See "Choose a prime-rl" in docs/full-size.md.'
            )
        reply.raise_for_status()
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError) as error:
        if digest:
            return image
        cause = f"{type(error).__name__}: {error}".split("\n")[0]
        raise AitaiError(
            f"{registry} did not say whether {image} exists ({cause}). Try again. If only the pods "
            "can reach it, end backend.image with the image's digest, as in NAME:TAG@sha256:HEX."
        ) from error
    return image if digest else f"{image}@sha256:{hashlib.sha256(reply.content).hexdigest()}"


def pinned_for_run(image: str, folder: Path) -> str:
    """A tag can be moved, so a run that resumes keeps the digest with which it began."""
    path = folder / "image.json"
    kept = json.loads(path.read_bytes()) if path.exists() else {}
    found = pinned(kept.get(image, image))
    folder.mkdir(parents=True, exist_ok=True)
    path.with_name("image.draft").write_text(json.dumps({image: found}), "utf-8")
    path.with_name("image.draft").replace(path)
    return found


def _manifest(url: str) -> httpx.Response:
    """As an anonymous client asks for it. The digest of its bytes is that of the image."""
    headers = {"Accept": ", ".join(MANIFESTS)}
    with httpx.Client(follow_redirects=True, timeout=TIMEOUT_SECONDS) as client:
        reply = client.get(url, headers=headers)
        challenge = dict(re.findall(r'(\w+)="([^"]*)"', reply.headers.get("WWW-Authenticate", "")))
        if reply.status_code != 401 or not challenge.get("realm", "").startswith("http"):
            return reply
        reply = client.get(challenge.pop("realm"), params=challenge)
        if not reply.is_success:
            return reply
        token = reply.json().get("token") or reply.json()["access_token"]
        return client.get(url, headers=headers | {"Authorization": f"Bearer {token}"})
