"""The inputs that read a file: once, or following it."""

import gzip
import json
import shutil
import time

import pytest

from driftbus_shared.errors import UserError
from tests.device.kit import (
    HEADER,
    accuracy,
    agent_toml,
    append,
    logged,
    rows,
    run_to_end,
    running,
    samples,
)

FILE = {"kind": "file", "path": "in.csv"}
FOLLOW = {"kind": "follow", "path": "in.csv"}


def labels(*batches):
    return [label for count, seed in batches for *_, label in samples(count, seed)]


async def test_a_file_is_predicted_then_learned(tmp_path):
    (tmp_path / "in.csv").write_text(HEADER + rows(1500))
    output = {"log": "d1.log.csv", "answers": "answers.jsonl"}
    await run_to_end(agent_toml(tmp_path, FILE, output=output))
    log = logged(tmp_path)
    assert ",".join(log[0]) == "device,index,label,prediction,cluster,time,lower,upper"
    assert [int(row["index"]) for row in log] == list(range(1500))
    assert [row["label"] for row in log] == labels((1500, 0))
    assert accuracy(log[:10]) < 1 and accuracy(log[-500:]) > 0.95
    answers = [json.loads(line) for line in (tmp_path / "answers.jsonl").read_text().splitlines()]
    assert [answer["prediction"] for answer in answers] == [row["prediction"] for row in log]
    assert len({answer["id"] for answer in answers}) == 1500
    last = answers[-1]
    assert list(last) == [
        "id",
        "prediction",
        "probabilities",
        "cluster",
        "version",
        "adapting",
        "time",
        "lower",
        "upper",
        "borrowed",
        "cluster_name",
        "uninformed",
    ]
    assert [answer["uninformed"] for answer in answers] == [True] + [False] * 1499
    assert sum(last["probabilities"].values()) == pytest.approx(1)
    assert last["probabilities"][last["prediction"]] > 0.5


async def test_bad_rows_are_named_and_counted_without_flooding_the_log(tmp_path, caplog):
    (tmp_path / "in.csv").write_text(HEADER + rows(2) + "what,oops,\n" * 1000 + "\n,3,\n")
    pipeline = await run_to_end(agent_toml(tmp_path, FILE))
    assert (pipeline.agent.rows, pipeline.agent.rejected, pipeline.status()["imputed"]) == (
        3,
        1000,
        1,
    )
    assert "in.csv, line 4, column 'a'" in caplog.messages[0]
    assert len(caplog.messages) == 16


async def test_a_misspelt_column_is_an_error(tmp_path):
    (tmp_path / "in.csv").write_text("a,b,Labell\n" + rows(3))
    with pytest.raises(UserError, match=r"no column 'label'. Did you mean 'Labell'"):
        await run_to_end(agent_toml(tmp_path, FILE))


async def test_rate_sets_the_pace(tmp_path):
    (tmp_path / "in.csv").write_text(HEADER + rows(51))
    start = time.monotonic()
    await run_to_end(agent_toml(tmp_path, FILE | {"rate": 100}))
    assert time.monotonic() - start >= 0.5


async def test_a_file_resumes_where_it_stopped_and_another_starts_at_its_top(tmp_path):
    path, config = tmp_path / "in.csv", agent_toml(tmp_path, FILE)
    path.write_text(HEADER + rows(10))
    assert (await run_to_end(config)).agent.rows == 10
    assert (await run_to_end(config)).agent.rows == 10
    append(path, rows(5, seed=1))
    assert (await run_to_end(config)).agent.rows == 15
    path.write_bytes(gzip.compress((HEADER + rows(100, seed=2)).encode()))
    await run_to_end(config)
    assert [row["label"] for row in logged(tmp_path)] == labels((10, 0), (5, 1), (100, 2))


async def test_late_labels_in_a_table(tmp_path):
    lines = ["id,a,b,label", "x,1,2,", "y,3,4,", "z,5,6,", "y,,,yes", "y,,,no", "q,,,no", "x,,,no"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    status = (await run_to_end(agent_toml(tmp_path, FILE))).status()
    assert (status["rows"], status["duplicate_labels"], status["unmatched_labels"]) == (3, 1, 1)
    assert [row["label"] for row in logged(tmp_path)] == ["no", "yes", ""]


def rename(path):
    path.rename(f"{path}.1")
    path.touch()


def copy_and_truncate(path):
    shutil.copy(path, f"{path}.1")
    path.write_text("")


@pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
@pytest.mark.parametrize("header", [HEADER, ""], ids=["header", "headless"])
@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
async def test_rotation_loses_and_repeats_no_row(tmp_path, rotate, header, stopped):
    path, config = tmp_path / "in.csv", agent_toml(tmp_path, FOLLOW)

    def rotate_with_rows_unread():
        append(path, rows(20, seed=1))
        rotate(path)
        append(path, header + rows(300, seed=2))

    async with running(config) as agent:
        await agent.has(0)  # the file is yet to appear
        path.write_text(HEADER + rows(30))
        await agent.has(30)
        if not stopped:
            rotate_with_rows_unread()
            await agent.has(350)
    if stopped:
        rotate_with_rows_unread()
    async with running(config) as agent:
        append(path, rows(5, seed=3))
        await agent.has(355)
    assert agent.pipeline.agent.rejected == 0
    assert [row["label"] for row in logged(tmp_path)] == labels((30, 0), (20, 1), (300, 2), (5, 3))


async def test_half_a_line_waits_for_its_end_and_is_dropped_by_truncation(tmp_path):
    path = tmp_path / "in.csv"
    path.write_text(HEADER + "1,2,no\n3,4,y")
    async with running(agent_toml(tmp_path, FOLLOW)) as agent:
        await agent.has(1)
        append(path, "es\n5,6,n")
        await agent.has(2)
        path.write_text("o\n" + rows(40))
        await agent.has(42)
    assert [row["label"] for row in logged(tmp_path)] == ["no", "yes", *labels((40, 0))]


async def test_a_followed_file_may_not_expand_without_bound(tmp_path):
    packed = gzip.compress((HEADER + rows(3)).encode() + b"1" * 2**24)
    (tmp_path / "in.csv.gz").write_bytes(packed)
    with pytest.raises(UserError, match="times its size"):
        await run_to_end(agent_toml(tmp_path, FOLLOW | {"path": "in.csv.gz"}))
