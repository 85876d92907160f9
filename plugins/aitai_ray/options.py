"""The `[backend]` table of the ray backend."""

import attrs
from attrs.validators import ge, gt, le, optional


@attrs.frozen(kw_only=True)
class RayOptions:
    address: str | None = None
    """Of a running cluster, or "auto". Without one, a private cluster starts on this machine."""
    workers: int | None = attrs.field(default=None, validator=optional(ge(1)))
    """By default, as many as the cluster has room for when the run starts."""
    cpus: int = attrs.field(default=2, validator=ge(1))
    gpus: float = attrs.field(default=0.0, validator=[ge(0), le(1)])
    """For each worker. A fraction puts several on one GPU."""
    sandbox: str = "auto"
    """The executor on each node."""
    wait_minutes: float = attrs.field(default=10.0, validator=gt(0))
    """How long a job waits while no worker is alive."""
