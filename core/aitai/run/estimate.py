"""What a run would cost and how long it would take, before it starts."""

from typing import Literal

import attrs

from aitai.run.calibration import Calibration
from aitai.run.money import Price
from aitai.run.orchestrator import Orchestrator


@attrs.frozen
class Duration:
    seconds: float
    basis: Literal["backend", "calibration", "pace", "limits"]


async def estimate(
    plan: Orchestrator, measured: Calibration | None
) -> tuple[Price, Duration | None]:
    """Today's price, and the time that the jobs take, if a backend or a calibration tells it."""
    duration = None
    if measured:
        usual = measured.job_seconds(plan.setup)
        plan.workload = work = attrs.evolve(plan.workload, usual_job_seconds=usual)
        duration = Duration(measured.seconds_for(work.episodes * work.experiments), "calibration")
    price = await plan.live_price()
    # A backend that rents knows how many machines the run will have.
    quoted = next(filter(None, (each.expected_seconds for each in price.quotes.values())), None)
    return price, Duration(quoted, "backend") if quoted else duration


def by_limits(plan: Orchestrator) -> Duration:
    """If the jobs ran one at a time, and each used all the time that its task allows."""
    limits = [each.task.limits for each in plan.tasks]
    longest = max(min(each.nominal_seconds or each.seconds, each.seconds) for each in limits)
    return Duration(plan.workload.episodes * plan.workload.experiments * longest, "limits")
