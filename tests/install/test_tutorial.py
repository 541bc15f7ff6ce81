"""The tutorial's commands, run as they are written."""

import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from tests.alerts.kit import Receiver
from tests.processes import free_port, wait_until

TUTORIAL = Path(__file__).parents[2] / "docs/tutorial.md"


@pytest.fixture
def folder():
    """Under root, Mosquitto changes to a user who cannot enter pytest's folders."""
    with tempfile.TemporaryDirectory() as name:
        Path(name).chmod(0o755)
        yield name


def test_the_tutorial_ends_in_a_verdict(folder, processes, mosquitto_program):
    script = "".join(re.findall(r"```sh\n(.*?)```", TUTORIAL.read_text(), re.DOTALL))
    any_port = "printf '\\n[web]\\nport = 0\\n' >> fleet.toml\n"
    script = script.replace("driftbus alerts test\n", f"{any_port}driftbus alerts test\n")
    receiver = Receiver().start()
    folders = (Path(sys.executable).parent, Path(mosquitto_program).parent, os.environ["PATH"])
    env = {"PATH": os.pathsep.join(map(str, folders)), "no_proxy": "*"}
    env |= {"WEBHOOK": receiver.url, "PORT": str(free_port())}
    shell = processes.start(
        "tutorial", "bash", "-ec", script, cwd=folder, env=env, start_new_session=True
    )
    try:
        assert shell.wait(280) == 0, shell.log
        wait_until(lambda: any(body.get("verdict") == "replaced" for body in receiver.bodies))
    finally:
        os.killpg(shell.pid, signal.SIGKILL)
        receiver.stop()
    opened, *_, closed = (body for body in receiver.bodies if body.get("kind") == "stuck")
    assert (opened["device"], opened["column"], opened["state"]) == ("truck-6", "throttle", "open")
    assert (closed["finding"], closed["state"]) == (opened["finding"], "closed")
    assert closed["verdict"] == "replaced"
    printed = "\n".join(shell.lines)
    without_a_target = printed.partition("look/report.html")[0]
    assert "4 of 8 devices to look at\n  truck-6: throttle is stuck" in without_a_target
    assert re.search(r"Finding .*L1.*: throttle is stuck at one value", printed)
    assert "findings like it will name it" in printed
