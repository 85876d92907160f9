"""The choice of device. No GPU is here, so the CPU stands in for one."""

import math

import pytest
import torch
from structlog.testing import capture_logs

from aitai_local.model import devices


@pytest.fixture
def choose(monkeypatch):
    def choose(trial):
        monkeypatch.setattr(devices, "disagreement", trial)
        devices._automatic.cache_clear()
        with capture_logs() as logs:
            return devices.resolve("auto"), logs[0]

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(
        torch.cuda, "is_bf16_supported", lambda including_emulation: including_emulation
    )
    yield choose
    devices._automatic.cache_clear()


def test_the_trial_allows_bfloat16_and_catches_attention_that_ignores_its_mask(monkeypatch):
    assert 0 < devices.disagreement("cpu", torch.bfloat16) < devices.MOST_ERROR / 3
    real = torch.nn.functional.scaled_dot_product_attention

    def unmasked(q, k, v, mask, **options):
        return real(q, k, v, None if q.dtype == torch.bfloat16 else mask, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", unmasked)
    assert devices.disagreement("cpu", torch.bfloat16) > devices.MOST_ERROR


def test_auto_takes_only_a_gpu_that_passes_and_says_why(choose):
    def no_kernel(*_):
        raise RuntimeError("no kernel image is available\nmore")

    device, said = choose(lambda *_: 0.01)
    assert (device, said["precision"]) == ("cuda", "torch.float32")
    assert choose(lambda *_: math.nan)[0] == "cpu"
    device, said = choose(no_kernel)
    assert (device, said["cause"]) == ("cpu", "RuntimeError: no kernel image is available")
