"""The tests' order, brokers and browser. With DRIFTBUS_NO_SKIP=1, a skipped test fails the run."""

import gc
import os
import shutil
import signal

import pytest
import pytest_asyncio

import driftbus_lab.broker
from driftbus_lab.broker import find_mosquitto, private_broker
from tests.processes import Processes, free_port

# A shell's background job ignores Ctrl-C, and the processes that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
driftbus_lab.broker.free_port = free_port

_LONGEST = (
    "tests/faults/test_storms.py",
    "tests/protocol/test_real_links.py",
    "tests/guarded/",
    "tests/deploy/test_compose.py",
    "tests/install/test_tutorial.py",
    "tests/scenarios/",
    "tests/health/test_failed_sensor.py",
    "tests/replay/",
    "tests/shift/test_commands.py",
    "tests/speed/",
    "tests/store/",
)
"""`make test` hands out whole files. These go first, so that the workers end together."""


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The imports leave half a million objects, which the garbage collector need never visit."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.nodeid.startswith(_LONGEST))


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


_BROWSERS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def pytest_itemcollected(item):
    """A file's tests share one browser, so they must share its event loop."""
    if "browser" in item.fixturenames:
        item.add_marker(pytest.mark.asyncio(loop_scope="module"), append=False)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    from playwright.async_api import async_playwright

    if not (program := next(filter(None, map(shutil.which, _BROWSERS)), None)):
        pytest.skip("Chromium is not installed (apt install chromium)")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=_QUIET.split())
        yield browser
        await browser.close()


@pytest_asyncio.fixture(loop_scope="module")
async def page(browser):
    """Fails the test if a script throws, the policy blocks anything, or another host is asked."""
    page, problems, asked = await browser.new_page(), [], []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("request", lambda request: asked.append(request.url))
    yield page
    await page.close()
    assert not [problem for problem in problems if "net::ERR" not in problem]
    assert all(url.startswith((asked[0].partition("#")[0], "data:")) for url in asked)


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
