"""Waits for what other processes do, for long enough that a busy machine does not matter."""

import time

import psutil


def wait_for(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_gone(pids):
    wait_for(lambda: not any(map(is_running, pids)))
