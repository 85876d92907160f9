"""Runpod's account keeps the contract of a cloud, and one with a planted fault does not."""

import functools

import attrs
import pytest

from aitai import InfraError
from aitai_prime_rl import Offer
from aitai_prime_rl.testing import check_cloud
from aitai_runpod.account import Account
from aitai_runpod.options import RunpodOptions
from pods.cloud import A40


def listing(**changes):
    return lambda real: [attrs.evolve(each, **changes) for each in real()]


def passing_fault(real, pod):
    try:
        real(pod)
    except InfraError:
        raise InfraError("404") from None


def test_runpod(cloud):
    check_cloud(Account(RunpodOptions()), gpu=A40, image=cloud.image, seconds=20)
    assert cloud.pods and not cloud.alive


@pytest.mark.parametrize(
    ("method", "fault", "rule"),
    [
        ("offer", lambda real, gpu: Offer(None, True), "offer must give the price"),
        ("create", lambda real, name, _, *rest: real(name, A40, *rest), "must raise Refused"),
        ("pods", listing(name="short"), "name unchanged"),
        ("pods", listing(ssh=None), "port 22"),
        ("pods", listing(usd_per_hour=40), "near its offer"),
        ("terminate", lambda real, pod: None, "no longer list"),
        ("terminate", passing_fault, "only Refused"),
    ],
)
def test_a_planted_fault_is_named(cloud, method, fault, rule):
    account = Account(RunpodOptions())
    setattr(account, method, functools.partial(fault, getattr(account, method)))
    with pytest.raises(AssertionError, match=rule):
        check_cloud(account, gpu=A40, image=cloud.image, seconds=1)
