"""Spreads the `local` backend over the machines of a Ray cluster."""

from importlib.util import find_spec

from aitai import Backend, Plugin, hookimpl
from aitai_ray.options import RayOptions


def _backend(options: RayOptions) -> Backend:
    from aitai_ray.backend import RayBackend

    return RayBackend(options)


def _unavailable() -> str | None:
    return None if find_spec("ray") else 'It needs ray. In the checkout, run: pip install ".[ray]"'


@hookimpl
def aitai_gpu_backends() -> list[Plugin[Backend]]:
    description = "The local backend on each worker of a Ray cluster."
    return [
        Plugin(
            "ray",
            description,
            _backend,
            options=RayOptions,
            unavailable=_unavailable,
            resumable=("address", "workers", "cpus", "gpus", "sandbox", "wait_minutes"),
            job_tables=("sft", "trainer.scheduler"),
        )
    ]
