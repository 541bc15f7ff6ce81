"""Brokers for the tests. With DRIFTBUS_NO_SKIP=1, a skipped test fails the run."""

import os

import pytest

from driftbus_lab.broker import find_mosquitto, private_broker


@pytest.fixture
def broker():
    """A fresh broker: Mosquitto if it is installed, else amqtt."""
    with private_broker() as running:
        yield running


@pytest.fixture(scope="session")
def mosquitto_program():
    if (program := find_mosquitto()) is None:
        pytest.skip("Mosquitto is not installed (apt install mosquitto)")
    return program


@pytest.fixture
def mosquitto(mosquitto_program):
    """A fresh Mosquitto, with `kill()`, `stop()` and `start()`."""
    with private_broker("Mosquitto") as running:
        yield running


def _forbid_skip(report):
    forbidden = os.environ.get("DRIFTBUS_NO_SKIP") == "1"
    if forbidden and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"DRIFTBUS_NO_SKIP=1, but: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _forbid_skip((yield))
