"""What a workload costs on rented pods."""

from aitai import Quote, Workload
from aitai_prime_rl import limits
from aitai_prime_rl.options import RentalOptions

# For the estimate alone. The bounds use the ceiling and the deadlines. At the full level these
# give $0.21 a job, where ai-trains-ai reported $0.13 to $0.30.
TYPICAL_USD_PER_GPU_HOUR = 0.60
"""Runpod's A40 with its disk, in October 2026."""
TYPICAL_SHARE_OF_LIMIT = 0.7
TYPICAL_OVERHEAD_SECONDS = 180
TYPICAL_BOOT_SECONDS = 600

ENDING_SECONDS = 60


def quote(
    cloud: str, options: RentalOptions, workload: Workload, live: tuple[str, float] | None
) -> Quote:
    """`live` is the GPU type that would be rented now and its price, if those are known."""
    pods = min(options.max_pods, workload.in_flight)
    boot, idle = options.boot_minutes * 60, options.idle_minutes * 60
    # Each adapter is scored, and the base model. A research episode does both again at its end.
    jobs = workload.experiments
    scorings = 2 * (jobs + (jobs > 1))
    episode = jobs * (workload.job_seconds + limits.TRAIN_OVERHEAD_SECONDS)
    generations = scorings * workload.job_turns + workload.samples
    episode += generations * (limits.GENERATE_SECONDS + limits.HOLD_SECONDS)
    # Its share of the next try at a boot, once too many have failed.
    episode += (boot + ENDING_SECONDS) / options.max_pods
    standing = (pods + limits.MAX_FAILED_BOOTS - 1) * (boot + ENDING_SECONDS) + pods * idle
    standing += len(workload.models) * limits.SELF_TEST_SECONDS
    price = min(options.max_usd_per_hour, TYPICAL_USD_PER_GPU_HOUR * options.gpu_count)
    source, price = (f"today's price of the {live[0]}", live[1]) if live else ("a guess", price)
    guess = TYPICAL_SHARE_OF_LIMIT * workload.job_seconds + TYPICAL_OVERHEAD_SECONDS
    job, how = (
        workload.usual_job_seconds or guess,
        "measured" if workload.usual_job_seconds else "guessed",
    )
    expected = workload.episodes * jobs * job + pods * (min(boot, TYPICAL_BOOT_SECONDS) + idle)
    return Quote(
        expected_usd=expected * price / 3600,
        episode_usd=episode * options.max_usd_per_hour / 3600,
        standing_usd=standing * options.max_usd_per_hour / 3600,
        expected_seconds=expected / pods,
        basis=(
            f"{cloud}: up to {pods} pods. The estimate assumes ${price:.2f} an hour, which is "
            f"{source}, and {job / 60:.0f} minutes a job, as {how}. The bounds assume the "
            f"ceiling of ${options.max_usd_per_hour:.2f} an hour, and every deadline used up."
        ),
    )
