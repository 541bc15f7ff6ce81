import resource
from pathlib import Path

import pytest

from driftbus_agent.config import CheckpointSettings
from driftbus_agent.storage.checkpoint_file import FORMAT, Budget, pack, read_checkpoint
from driftbus_shared.errors import DriftbusError, UserError
from tests.device.kit import (
    HEADER,
    SPEC,
    accuracy,
    agent_toml,
    append,
    logged,
    rows,
    run_to_end,
    running,
    samples,
)
from tests.processes import wait_until

FILE = {"kind": "file", "path": "in.csv"}
FOLLOW = {"kind": "follow", "path": "in.csv"}
OFTEN = {"interval": 0.05, "daily_mib": 1e9}


@pytest.fixture
async def trained(tmp_path):
    """The checkpoint of an agent that has read 800 rows, and has 30 more to read."""
    (tmp_path / "in.csv").write_text(HEADER + rows(800))
    await run_to_end(agent_toml(tmp_path, FILE))
    append(tmp_path / "in.csv", rows(30, seed=1))
    return tmp_path / "d1.state" / "checkpoint"


async def test_the_model_is_resumed(tmp_path, trained):
    await run_to_end(tmp_path / "d1.toml")
    log = logged(tmp_path)
    assert len(log) == 830 and accuracy(log[:30]) < 0.9 <= accuracy(log[800:])


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: bytes(len(content)),
        lambda content: content[:4] + b"\x03" + content[5:],
        lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    ],
    ids=["empty", "short", "zeros", "format", "bit"],
)
async def test_a_corrupt_checkpoint_is_set_aside(tmp_path, trained, damage, caplog):
    trained.write_bytes(damaged := damage(trained.read_bytes()))
    await run_to_end(tmp_path / "d1.toml")
    assert "is corrupt: set aside as checkpoint.1" in caplog.text
    assert trained.with_suffix(".1").read_bytes() == damaged
    assert read_checkpoint(trained, "plant", "d1").core.rows == 830
    assert len((tmp_path / "d1.log.csv.1").read_text().splitlines()) == 801


async def test_a_newer_format_is_refused_and_left_alone(tmp_path, trained):
    trained.write_bytes(newer := pack(read_checkpoint(trained, "plant", "d1"), version=FORMAT + 1))
    words = f"has format {FORMAT + 1}, and this Driftbus reads format {FORMAT}"
    with pytest.raises(UserError, match=words):
        await run_to_end(tmp_path / "d1.toml")
    assert trained.read_bytes() == newer


async def test_a_cloned_card_does_not_pass_on_its_checkpoint(tmp_path, trained, caplog):
    pipeline = await run_to_end(agent_toml(tmp_path, FILE, device="d2", state_dir="d1.state"))
    assert "belongs to d1 of the fleet plant" in caplog.text
    assert len(logged(tmp_path, "d2")) == pipeline.agent.rows == 830


async def test_a_checkpoint_of_another_architecture_keeps_only_its_position(tmp_path, trained):
    pipeline = await run_to_end(agent_toml(tmp_path, FILE, spec=SPEC | {"model": {"hidden": [4]}}))
    assert pipeline.agent.rows == 30 and trained.with_suffix(".1").exists()


async def test_a_second_agent_on_one_state_directory_is_refused(tmp_path):
    config = agent_toml(tmp_path, FOLLOW)
    async with running(config) as first:
        await first.has(0)
        with pytest.raises(DriftbusError, match="another agent is running"):
            await run_to_end(config)
        (tmp_path / "in.csv").write_text(HEADER + rows(5))
        await first.has(5)


@pytest.mark.parametrize("size", [3000, 500_000, 20_000_000])
@pytest.mark.parametrize("urgent", [False, True])
def test_a_days_checkpoints_fit_the_budget(size, urgent):
    budget, writes = Budget(CheckpointSettings(), now=0, size=size), 0
    for second in range(86_400):
        if budget.allows(second, urgent=urgent):
            budget.charge(size, second)
            writes += 1
    assert writes >= 1 and writes * (size + 16_384) <= 32 * 2**20
    if size == 3000:
        assert writes > 1000 if urgent else writes == 287


async def test_the_running_agent_keeps_to_its_budget_and_writes_nothing_when_idle(tmp_path):
    path = tmp_path / "d1.state" / "checkpoint"
    (tmp_path / "in.csv").write_text(HEADER + rows(5))
    async with running(agent_toml(tmp_path, FOLLOW, checkpoint={"interval": 0.01})) as agent:
        await agent.until(lambda: len(logged(tmp_path)) == 5)  # flushed where checkpoints are due
        assert not path.exists()
    written = path.stat().st_mtime_ns
    await run_to_end(agent_toml(tmp_path, FILE, checkpoint=OFTEN))
    assert path.stat().st_mtime_ns == written


def test_after_sigkill_every_row_is_logged_exactly_once(tmp_path, processes):
    (tmp_path / "in.csv").write_text(HEADER + rows(4000))
    path = tmp_path / "d1.state" / "checkpoint"
    slowly = {"interval": 1.5, "daily_mib": 1e9}
    agent = processes.agent(agent_toml(tmp_path, FILE | {"rate": 100}, checkpoint=slowly))

    def log_is_ahead():
        saved = read_checkpoint(path, "plant", "d1")
        return saved and len(logged(tmp_path)) > saved.core.rows

    wait_until(log_is_ahead)
    agent.kill()
    (path.parent / ".checkpoint.half").write_bytes(b"DB")
    agent = processes.agent(agent_toml(tmp_path, FILE))
    assert agent.wait() == 0 and "resumed at sample" in agent.log
    log = logged(tmp_path)
    assert [int(row["index"]) for row in log] == list(range(4000))
    assert [row["label"] for row in log] == [label for *_, label in samples(4000)]
    assert list(path.parent.iterdir()) == [path]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
async def test_answers_that_find_no_room_do_not_stop_the_learning(tmp_path, caplog):
    (tmp_path / "in.csv").write_text(HEADER + rows(100))
    pipeline = await run_to_end(agent_toml(tmp_path, FILE, output={"answers": "/dev/full"}))
    assert pipeline.agent.rows == 100
    assert "No space left" in caplog.text and len(caplog.messages) < 10


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux's prlimit")
def test_predictions_go_on_while_the_disk_is_full(tmp_path, processes):
    """A file size limit makes writes fail part of the way through, as a full disk does."""
    source, path = tmp_path / "in.csv", tmp_path / "d1.state" / "checkpoint"
    source.write_text(HEADER + rows(100))
    config = agent_toml(tmp_path, FOLLOW, checkpoint=OFTEN)
    agent = processes.agent(config, env={"PYTHONDONTWRITEBYTECODE": "1"})  # It would be cut too.

    def saved_rows():
        saved = read_checkpoint(path, "plant", "d1")
        return saved and saved.core.rows

    wait_until(lambda: saved_rows() == 100)
    soft, hard = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (4000, hard))
    append(source, rows(900, seed=1) + "end,of,rows\n")
    agent.wait_for("line 1002")
    agent.wait_for("cannot save; predictions go on")
    agent.wait_for("rows held back")
    assert saved_rows() < 1000
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (soft, hard))
    wait_until(lambda: saved_rows() == 1000)
    assert agent.stop() == 0 and "saved again" in agent.log
    assert [int(row["index"]) for row in logged(tmp_path)] == list(range(1000))
    assert list(path.parent.iterdir()) == [path]
