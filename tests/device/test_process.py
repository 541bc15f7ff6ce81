"""`edge-agent run` as a process: pipes, signals, systemd and memory."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from driftbus_agent.config import load_config
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.runtime import service
from tests.device.kit import DATA, HEADER, SPEC, agent_toml, append, logged, rows
from tests.processes import PATIENCE, free_port, wait_until

STDIN = {"kind": "stdin"}


def say(agent, text):
    agent.popen.stdin.write(text.encode())
    agent.popen.stdin.flush()


def test_it_answers_line_by_line_with_the_broker_down(tmp_path, processes):
    spec = SPEC | {"data": DATA | {"task": "regression", "classes": []}}
    config = agent_toml(tmp_path, STDIN, spec=spec, broker=f"mqtt://127.0.0.1:{free_port()}")
    agent = processes.agent(config, stdin=subprocess.PIPE)
    say(agent, '{"id": 17, "a": 1, "b": "2 km"}\n')
    answer = json.loads(wait_until(lambda: agent.lines)[0])
    assert isinstance(answer.pop("prediction"), float)
    rest = {"probabilities": None, "cluster": None, "version": None, "adapting": True}
    assert answer.pop("time") == pytest.approx(time.time(), abs=PATIENCE)
    rest |= {"lower": None, "upper": None, "borrowed": False, "cluster_name": None}
    assert answer == {"id": "17", "uninformed": True, **rest}
    say(agent, 'nonsense\n{"id": 17, "label": 4.5}\n')
    agent.popen.stdin.close()
    assert agent.wait() == 0
    assert "standard input, line 2" in agent.log and len(agent.lines) == 1
    assert [row["label"] for row in logged(tmp_path)] == ["4.5"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_while_its_input_is_silent(tmp_path, processes, number):
    agent = processes.agent(agent_toml(tmp_path, STDIN), stdin=subprocess.PIPE)
    say(agent, HEADER + rows(500))
    wait_until(lambda: len(agent.lines) == 500)
    agent.send(number)
    assert agent.wait() == 0
    assert len(agent.log.splitlines()) == 3 and "rows 500" in agent.log
    assert len(logged(tmp_path)) == 500 and (tmp_path / "d1.state" / "checkpoint").exists()


@pytest.mark.parametrize("reader", ["stalls", "leaves"])
def test_the_reader_of_the_answers_cannot_hang_it(tmp_path, processes, reader):
    (tmp_path / "in.csv").write_text(HEADER + rows(5000))
    output = {"answers": "-", "log": "d1.log.csv"}
    config = agent_toml(tmp_path, {"kind": "file", "path": "in.csv"}, output=output)
    agent = processes.agent(config, stdout=subprocess.PIPE)
    with agent.popen.stdout as pipe:
        if reader == "stalls":
            served = len(wait_until(lambda: logged(tmp_path)))
            assert agent.stop() == 0
            assert served <= len(pipe.readlines()) == len(logged(tmp_path)) < 5000
        else:
            pipe.readline()
    assert agent.wait() == 0 and "Traceback" not in agent.log


def test_systemd_hears_from_it_while_it_waits_for_a_first_spec(tmp_path, processes, broker):
    config = agent_toml(tmp_path, STDIN, broker=broker.url, spec=None)
    with (
        tempfile.TemporaryDirectory() as folder,  # a socket's path must be short
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.bind(f"{folder}/notify")
        systemd.settimeout(PATIENCE)
        env = {"NOTIFY_SOCKET": f"{folder}/notify", "WATCHDOG_USEC": "150000"}
        agent = processes.agent(config, env=env)
        assert systemd.recv(999).startswith(b"READY=1\nSTATUS=waiting for the spec of fleet plant")
        assert [systemd.recv(999) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        agent.send(signal.SIGTERM)
        assert b"STOPPING=1" in iter(lambda: systemd.recv(999), None)
        assert agent.wait() == 0


async def test_a_slow_learner_does_not_hold_up_the_start(tmp_path, monkeypatch):
    states, reported = [], threading.Event()

    def load_slowly(*arguments):
        assert reported.wait(PATIENCE)
        return load_backend(*arguments)

    def report(state):
        states.append(state)
        reported.set()

    monkeypatch.setattr(service, "_SLOW", 0.01)
    monkeypatch.setattr(service, "load_backend", load_slowly)
    config = load_config(agent_toml(tmp_path))
    await service.AgentService(config, report).run(lambda pipeline: asyncio.sleep(0))
    assert states == ["loading the learner", "predicting"]


BASE_INSTALL = """
import sys
for name in "numba torch river scipy aiohttp rich".split():
    sys.modules[name] = None
from driftbus_agent.cli import main
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_base_install_stays_small_and_flat(tmp_path, processes, broker):
    source = tmp_path / "in.csv"
    follow = {"kind": "follow", "path": "in.csv"}
    config = agent_toml(tmp_path, follow, broker=broker.url, learner={"name": "auto"})
    agent = processes.start("d1", sys.executable, "-c", BASE_INSTALL, "run", "--config", config)

    def peak_mib(text, line):
        append(source, text + "end,of,rows\n")
        agent.wait_for(f"line {line},")
        status = Path(f"/proc/{agent.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) / 1024

    early = peak_mib(HEADER + rows(5000), 5002)
    late = peak_mib(rows(20_000, seed=1), 25_003)
    limit = 64 if sys.version_info < (3, 13) else 68  # Later interpreters are larger themselves.
    assert late <= limit and late - early < 2


def test_the_http_input_names_its_extra(tmp_path, processes):
    config = agent_toml(tmp_path, {"kind": "http", "port": 0})
    agent = processes.start("d1", sys.executable, "-c", BASE_INSTALL, "run", "--config", config)
    assert agent.wait() == 2 and 'pip install ".[http]"' in agent.log
