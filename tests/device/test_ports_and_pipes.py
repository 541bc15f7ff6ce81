"""A serial port, played by a pseudo-terminal, and a named pipe as the agent's input."""

import os
import select
import signal
import termios
import time

import pytest

from driftbus_agent.config import load_config
from driftbus_shared.errors import UserError
from tests.device.kit import HEADER, agent_toml, logged, rows, running
from tests.processes import wait_until


class Sensor:
    """`link` leads to its port for as long as it is plugged in, as one in /dev/serial does."""

    def __init__(self, link):
        self.link = link
        self.wire, self.port = os.openpty()
        link.symlink_to(os.ttyname(self.port))

    def is_raw(self):
        return not termios.tcgetattr(self.port)[3] & (termios.ECHO | termios.ICANON | termios.ISIG)

    def send(self, text):
        os.write(self.wire, text.encode("latin-1"))

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.link.unlink()
        os.close(self.wire)
        os.close(self.port)


def start(processes, folder, **keys):
    """In a session of its own, as under systemd, where a port could become its terminal."""
    config = agent_toml(folder, {"kind": "file", "path": "in", **keys}, output={"answers": "-"})
    return processes.agent(config, start_new_session=True)


def answered(agent, count):
    wait_until(lambda: len(agent.lines) >= count or not agent.running, f"{count} answers", 30)
    assert agent.running and len(agent.lines) == count


def test_noise_on_a_port_costs_its_row_and_nothing_is_echoed(tmp_path, processes):
    noise = "\x03\x1c\x1a\x04\x13\x00\x7f\x15\xff"
    with Sensor(tmp_path / "in") as sensor:
        agent = start(processes, tmp_path)
        wait_until(sensor.is_raw, "raw mode", 30)
        sensor.send("\xff\xfe\x00" + HEADER + rows(2))
        sensor.send("".join(f"1{byte}50,2,yes\r\n" for byte in noise) + rows(3))
        answered(agent, 5)
        assert not select.select([sensor.wire], [], [], 0)[0]
        assert agent.stop() == 0
    assert f"rows 5, rejected {len(noise)}" in agent.log


def test_a_port_is_waited_for_and_read_on_after_it_was_unplugged(tmp_path, processes):
    agent = start(processes, tmp_path, baud=57600)
    agent.wait_for("waiting for the serial port")
    with Sensor(tmp_path / "in") as sensor:
        wait_until(sensor.is_raw, "raw mode", 30)
        assert termios.tcgetattr(sensor.port)[4] == termios.B57600
        sensor.send(HEADER + rows(3) + "150,2,y")
        answered(agent, 3)
    agent.wait_for("left in the middle of a row")
    agent.send(signal.SIGSTOP)  # so that the port is found with half a row under way
    with Sensor(tmp_path / "in") as sensor:
        sensor.send("50,2,yes\n" + rows(4))
        agent.send(signal.SIGCONT)
        answered(agent, 7)
        assert agent.stop() == 0
    assert "opened in the middle of a row" in agent.log and "rows 7, rejected 2" in agent.log
    assert any((tmp_path / "d1.state").glob("checkpoint*"))


def test_a_header_that_noise_has_hit_does_not_end_the_agent(tmp_path, processes):
    with Sensor(tmp_path / "in") as sensor:
        agent = start(processes, tmp_path)
        wait_until(sensor.is_raw, "raw mode", 30)
        sensor.send("a,\x01,label\n" + rows(5))
        agent.wait_for("rejected .*'b'")
        sensor.send(HEADER + rows(3))
        answered(agent, 3)


@pytest.mark.parametrize(("baud", "words"), [(9601, "one of 50, 75"), (9600, "not a serial port")])
def test_a_baud_rate_that_cannot_apply_is_refused(tmp_path, baud, words):
    (tmp_path / "in.csv").write_text(HEADER)
    with pytest.raises(UserError, match=words):
        source = {"kind": "file", "path": "in.csv", "baud": baud}
        load_config(agent_toml(tmp_path, source)).input.prepare()


def test_a_named_pipe_outlasts_its_writers(tmp_path, processes):
    os.mkfifo(pipe := tmp_path / "in")
    agent = start(processes, tmp_path)
    pipe.write_text(HEADER + rows(3) + "150,2,y")
    agent.wait_for("left in the middle of a row")
    pipe.write_text(rows(2))
    answered(agent, 5)
    pipe.write_text("label,b,a\nyes,1,200\n")
    answered(agent, 6)
    pipe.unlink()
    time.sleep(0.1)
    os.mkfifo(pipe)
    pipe.write_text(HEADER + rows(4))
    answered(agent, 10)
    assert agent.stop() == 0 and "rows 10, rejected 1" in agent.log


async def test_a_pipe_that_the_shell_hands_over_ends(tmp_path):
    ours, theirs = os.pipe()
    os.write(theirs, (HEADER + rows(3)).encode())
    os.close(theirs)
    async with running(agent_toml(tmp_path, {"kind": "file", "path": f"/dev/fd/{ours}"})) as agent:
        await agent.task
    os.close(ours)
    assert len(logged(tmp_path)) == 3
