import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from driftbus_agent.config import load_config
from driftbus_agent.deploy import system
from driftbus_agent.storage.spec_file import read_spec
from driftbus_coordinator.deploy.enrolment import Enrolment
from driftbus_shared.errors import UserError
from tests.deploy.servers import driftbus, edge_agent
from tests.processes import Processes, free_port, wait_until

SHIPPED = Path(__file__).parents[2] / "edge_agent/driftbus_agent/deploy/edge-agent.service"

needs_systemd = pytest.mark.skipif(
    not shutil.which("systemd-analyze"), reason="systemd is not installed"
)


@pytest.fixture
def bundle(folder):
    config = folder / "site/fleet.toml"
    driftbus("init", "--config", config, "--plugin=/x.so", "--host=localhost")
    return json.loads(Enrolment(config).bundle("pi").to_bytes())


def install(bundle, *flags, code=0):
    return edge_agent("install", "-", *flags, code=code, stdin=json.dumps(bundle)).output


def analyze(*arguments):
    result = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


@needs_systemd
@pytest.mark.parametrize("python", [None, sys.executable, "my 100% venv/python"])
def test_the_unit_is_clean_and_hardened(tmp_path, python):
    unit = SHIPPED
    if python:
        if not (python := tmp_path / python).exists():
            python.parent.mkdir()
            python.symlink_to(sys.executable)
        unit = tmp_path / system.UNIT
        unit.write_text(system.unit_text(str(python)))
    assert analyze("verify", unit) == (0, "")
    report = analyze("security", "--offline=true", unit)[1]
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 3


@needs_systemd
def test_it_sets_up_the_user_the_files_and_the_unit(bundle, tmp_path):
    if os.geteuid() != 0:
        assert "use sudo" in install(bundle, "--root", tmp_path, code=2)
        return
    for _ in range(2):
        assert "enabled" in install(bundle, "--root", tmp_path)
    (entry,) = (tmp_path / "etc/passwd").read_text().splitlines()
    name, _, uid, gid, *_ = entry.split(":")
    assert name == "edge-agent"
    for path, expected in {
        "etc/edge-agent": (0, int(gid), 0o750),
        "etc/edge-agent/password": (int(uid), int(gid), 0o600),
        "var/lib/edge-agent": (int(uid), int(gid), 0o700),
        "var/spool/edge-agent": (0, int(gid), 0o770),
    }.items():
        status = (tmp_path / path).stat()
        assert (status.st_uid, status.st_gid, status.st_mode & 0o777) == expected
    units = tmp_path / "etc/systemd/system"
    assert (units / "multi-user.target.wants/edge-agent.service").is_symlink()
    assert (
        f'ExecStart="{sys.executable}" -m driftbus_agent run' in (units / system.UNIT).read_text()
    )
    config = load_config(tmp_path / "etc/edge-agent/agent.toml")
    assert (config.state_dir, config.input.path) == (system.STATE_DIR, system.SAMPLES)


def test_a_python_that_the_service_could_not_run_is_refused(tmp_path, monkeypatch):
    (tmp_path / "python").symlink_to(sys.executable)
    tmp_path.chmod(0o700)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with pytest.raises(UserError, match="/opt/driftbus"):
        system.check_runnable(65534, 65534)


@needs_systemd
def test_the_service_is_shown_the_serial_port_that_it_is_to_read(bundle, tmp_path):
    if os.geteuid() != 0:
        assert "use sudo" in install(bundle, "--root", tmp_path, "--input", "/dev/ttyUSB0", code=2)
        return
    install(bundle, "--root", tmp_path, "--input", "/dev/ttyUSB0", "--baud", "115200")
    assert load_config(tmp_path / "etc/edge-agent/agent.toml").input.baud == 115200
    units = tmp_path / "etc/systemd/system"
    drop_in = (units / "edge-agent.service.d/input.conf").read_text().splitlines()
    assert {"PrivateDevices=no", "DeviceAllow=/dev/ttyUSB0 r"} <= set(drop_in)
    assert {"DeviceAllow=char-ttyUSB r", "SupplementaryGroups=dialout"} <= set(drop_in)
    assert analyze("verify", units / system.UNIT) == (0, "")
    assert "ttyUSB0" in analyze("security", "--offline=true", units / system.UNIT)[1]


def test_an_agent_installed_on_a_serial_port_reads_it(bundle, tmp_path):
    ours, theirs = os.openpty()
    flags = ("--input", os.ttyname(theirs), "--broker", f"mqtts://127.0.0.1:{free_port()}")
    install(bundle, "--dir", tmp_path, *flags)
    config = tmp_path / "agent.toml"
    config.write_text(config.read_text() + '\n[output]\nanswers = "-"\n')
    with Processes(tmp_path) as processes, os.fdopen(ours, "wb", 0) as port, os.fdopen(theirs):
        agent = processes.agent(config)
        port.write(b"x1,x2,label\n" + b"0.1,0.2,0\n" * 3)
        wait_until(lambda: len(agent.lines) == 3 or not agent.running, "three answers")
        assert agent.stop() == 0 and len(agent.lines) == 3


def test_an_input_that_the_service_could_not_read_is_refused(bundle, folder):
    assert "of its own" in install(bundle, "--root", folder, "--input", "/var/tmp/x", code=2)
    (private := folder / "home").mkdir(mode=0o700)
    with pytest.raises(UserError, match=f"cannot read {private}"):
        system.check_readable(private / "samples.csv", 65534, 65534)
    if os.geteuid() == 0:
        system.check_readable(folder / "samples.csv", 65534, 65534)


def test_a_newer_bundle_keeps_the_operators_settings(bundle, tmp_path):
    samples = tmp_path / 'o"dd\\näme.csv'
    output = install(bundle, "--dir", tmp_path, "--input", samples)
    config = tmp_path / "agent.toml"
    config.write_text(text := config.read_text() + "\n[labels]\npending = 7\n")
    output += install({**bundle, "password": "new", "url": "mqtts://hub:1"}, "--dir", tmp_path)
    loaded = load_config(config)
    assert (config.read_text(), loaded.broker.secret(), loaded.input.path) == (text, "new", samples)
    assert read_spec(loaded.spec).fleet == "example"
    assert 'set broker.url = "mqtts://hub:1"' in output
    assert bundle["password"] not in output + text

    assert "is for pi" in install({**bundle, "device": "other"}, "--dir", tmp_path, code=2)
    assert loaded.broker.secret() == "new"


@pytest.mark.parametrize(
    ("change", "flags", "words"),
    [
        ({"format": 2}, [], "upgrade Driftbus"),
        ({"device": "a/b"}, [], "device: "),
        ({"ca": "junk"}, [], "CA certificate is damaged"),
        ({"url": "http://hub"}, [], "expected mqtt"),
        ({}, ["--broker", "mqtt://hub"], "not encrypted"),
        ({}, ["--rate", "5"], "needs --input"),
        ({}, ["--input", "/dev/ttyUSB0", "--baud", "9601"], "expected one of"),
    ],
)
def test_a_bad_bundle_is_named_and_writes_nothing(bundle, tmp_path, change, flags, words):
    output = install({**bundle, **change}, "--dir", tmp_path, *flags, code=2)
    assert words in output and bundle["password"] not in output
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("content", [b"", b'{"format": 1, "dev', b"\xff\xfe\x00", b"[]"])
def test_something_else_is_not_a_bundle(tmp_path, content):
    result = edge_agent("install", "-", "--dir", tmp_path, stdin=content, code=2)
    assert "is not a bundle" in result.output
