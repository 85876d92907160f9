"""Which of the wanted GPU types can be rented, and at what price."""

from aitai_prime_rl.cloud import Cloud, Offer
from aitai_prime_rl.options import RentalOptions


def obstacle(offer: Offer, options: RentalOptions) -> str | None:
    """Why a GPU type cannot be rented, in words that follow its name."""
    if offer.usd_per_hour is None:
        return "is not on offer with these options"
    if offer.usd_per_hour > options.max_usd_per_hour:
        return (
            f"costs ${offer.usd_per_hour:.3f} an hour with its disk, and "
            f"backend.max_usd_per_hour is {options.max_usd_per_hour:g}"
        )
    return None if offer.in_stock else "is out of stock"


def first_choice(cloud: Cloud, options: RentalOptions) -> tuple[str, float] | None:
    """The GPU type that would be rented now, and the price of its pod for an hour."""
    for gpu in options.gpus:
        if (offer := cloud.offer(gpu)).usd_per_hour and not obstacle(offer, options):
            return gpu, offer.usd_per_hour
    return None
