"""Each row of a log is handled once, whatever its writer does to the files."""

import asyncio
import gzip
import os
import random
import shutil

import pytest

from driftbus_agent.inputs import _succession
from tests.device.kit import agent_toml, append, logged, run_to_end, running

SPEC = {
    "fleet": "plant",
    "data": {"features": ["speed", "rpm"], "target": "fuel", "task": "regression"},
}
FILE = {"kind": "file", "path": "s.csv"}
FOLLOW = {"kind": "follow", "path": "s.csv"}
HEADER = "speed,rpm,fuel\n"


def rows(first, last):
    return "".join(f"{n % 7}.5,{1000 + n % 11},{n}.25\n" for n in range(first, last))


def numbers(folder):
    return [float(row["label"]) - 0.25 for row in logged(folder)]


@pytest.fixture(autouse=True)
def brief_rewrites(monkeypatch):
    monkeypatch.setattr(_succession, "_QUIET", 0.3)


class Logger:
    """Writes numbered rows, and treats its file in all the ways that real ones do."""

    def __init__(self, path, rng):
        self.path, self.rng, self.count, self.rest, self.kept = path, rng, 0, "", 0
        self.order = ["speed", "rpm", "fuel"]
        path.write_text(HEADER)

    def lines(self, count):
        numbers, self.count = range(self.count, self.count + count), self.count + count
        cells = [{"speed": n % 7, "rpm": 1000 + n % 11, "fuel": f"{n}.25"} for n in numbers]
        return "".join(",".join(str(row[name]) for name in self.order) + "\n" for row in cells)

    def append(self):
        self.put(self.lines(self.rng.choice([1, 3, 20, 400])))

    def put(self, text):
        append(self.path, self.rest + text)
        self.rest = ""

    def half_a_line(self):
        line = self.lines(1)
        at = self.rng.randrange(1, len(line))
        self.put(line[:at])
        self.rest = line[at:]

    def change_header(self):
        self.rng.shuffle(self.order)
        self.put(",".join(self.order) + "\n" + self.lines(2))

    def rewrite_in_place(self):
        self.put("")
        self.path.write_text(self.path.read_text() + self.lines(3))

    def rename_over(self):
        self.put("")
        (new := self.path.with_name("next.tmp")).write_text(self.path.read_text() + self.lines(3))
        new.replace(self.path)

    def rotate(self, move=os.rename):
        self.put(self.lines(1))
        for number in range(self.kept, 0, -1):
            os.rename(f"{self.path}.{number}", f"{self.path}.{number + 1}")  # noqa: PTH104
        move(self.path, f"{self.path}.1")
        self.kept += 1
        self.path.write_text(",".join(self.order) + "\n" + self.lines(2))

    def copy_and_truncate(self):
        self.rotate(shutil.copy)

    def act(self):
        actions = [self.append, self.half_a_line, self.change_header, self.rewrite_in_place]
        self.rng.choice([*actions, self.rename_over, self.rotate, self.copy_and_truncate])()


@pytest.mark.parametrize("seed", range(int(os.environ.get("DRIFTBUS_SEEDS", "8"))))
async def test_appends_rotations_rewrites_and_restarts(tmp_path, seed):
    rng = random.Random(seed)
    logger, config = Logger(tmp_path / "s.csv", rng), agent_toml(tmp_path, FOLLOW, spec=SPEC)
    for run in range(4):
        async with running(config) as agent:
            if run == 0:
                logger.append()
                await agent.has(logger.count)
            for _ in range(10):
                logger.act()
                await asyncio.sleep(rng.choice([0, 0, 0.01, 0.08]))
            if run == 3:
                logger.append()
                await agent.has(logger.count)
        for _ in range(rng.randrange(5) * (run < 3)):
            logger.act()
    assert numbers(tmp_path) == list(range(logger.count))


@pytest.mark.parametrize("source", [FILE, FOLLOW], ids=["file", "follow"])
async def test_a_window_that_slides_under_a_new_title(tmp_path, source):
    config = agent_toml(tmp_path, source, spec=SPEC)
    for first, last in (0, 60), (25, 90), (70, 140):
        (tmp_path / "s.csv").write_text(f"Exported with {last} rows\n{HEADER}{rows(first, last)}")
        async with running(config) as agent:
            await agent.has(last)
    assert numbers(tmp_path) == list(range(140))


async def test_another_file_with_the_same_long_header_is_read_whole(tmp_path):
    wide = HEADER.strip() + "".join(f",channel_{n}" for n in range(600)) + "\n"
    config = agent_toml(tmp_path, FILE, spec=SPEC)
    for first, last in (0, 30), (30, 80):
        (tmp_path / "s.csv").write_text(wide + rows(first, last).replace("\n", ",0" * 600 + "\n"))
        await run_to_end(config)
    assert numbers(tmp_path) == list(range(80))


@pytest.mark.parametrize("cut", [2, 3, 4, 5, 8])
async def test_a_line_that_was_cut_waits_for_the_next_run(tmp_path, cut, caplog):
    config = agent_toml(tmp_path, FILE, spec=SPEC)
    (tmp_path / "s.csv").write_text(HEADER + rows(100, 121)[:-cut])
    await run_to_end(config)
    assert "looks unfinished" in caplog.text
    (tmp_path / "s.csv").write_text(HEADER + rows(100, 130).strip())
    await run_to_end(config)
    assert numbers(tmp_path) == list(range(100, 130))


async def test_a_cut_that_nothing_shows_is_told_afterwards(tmp_path, caplog):
    config, whole = agent_toml(tmp_path, FILE, spec=SPEC), rows(100, 121).replace(".25", "")
    for text in whole[:-2], whole:
        (tmp_path / "s.csv").write_text(HEADER + text)
        await run_to_end(config)
    assert "a line has grown since it was read" in caplog.text


async def test_skip_spares_a_file_that_goes_on_without_a_header(tmp_path):
    path = tmp_path / "s.csv"
    path.write_text("version=2\nsite=x\n" + HEADER + rows(0, 20))
    async with running(agent_toml(tmp_path, FOLLOW | {"skip": 2}, spec=SPEC)) as agent:
        await agent.has(20)
        path.write_text(rows(20, 40))
        await agent.has(40)
    assert numbers(tmp_path) == list(range(40))


@pytest.mark.parametrize("name", ["s.csv.{}", "s.csv.{}.gz", "s.{}.csv"])
async def test_eight_rotations_while_stopped_leave_a_neighbour_alone(tmp_path, name):
    path, config = tmp_path / "s.csv", agent_toml(tmp_path, FOLLOW, spec=SPEC)
    path.write_text(HEADER + rows(0, 10))
    async with running(config) as agent:
        await agent.has(10)
    for day in range(8):
        text = (HEADER + rows(20 * day, 20 * day + 20)).encode()
        packed = gzip.compress(text) if name.endswith("gz") else text
        (tmp_path / name.format(8 - day)).write_bytes(packed)
    (tmp_path / "s-2.csv").write_text(HEADER + rows(900, 910))
    path.write_text(HEADER + rows(160, 170))
    async with running(config) as agent:
        await agent.has(170)
    assert numbers(tmp_path) == list(range(170))


async def test_rows_that_rotation_has_deleted_are_said_to_be_lost(tmp_path, caplog):
    path, config = tmp_path / "s.csv", agent_toml(tmp_path, FOLLOW, spec=SPEC)
    path.write_text(HEADER + rows(0, 10))
    async with running(config) as agent:
        await agent.has(10)
    (tmp_path / "s.csv.1").write_text(HEADER + rows(50, 60))
    path.write_text(HEADER + rows(60, 70))
    async with running(config) as agent:
        await agent.has(30)
    assert numbers(tmp_path) == [*range(10), *range(50, 70)] and "are lost" in caplog.text


async def test_a_pattern_follows_the_files_in_order(tmp_path):
    config = agent_toml(tmp_path, FOLLOW | {"path": "s-*.csv"}, spec=SPEC)
    for day in 9, 8:
        (tmp_path / f"s-{day}.csv").write_text(HEADER + rows(day * 10, day * 10 + 10))
    async with running(config) as agent:
        await agent.has(20)
        (tmp_path / "s-10.csv").write_text(HEADER + rows(100, 110))
        await agent.has(30)
    (tmp_path / "s-11.csv").write_text(HEADER + rows(110, 120))
    async with running(config) as agent:
        await agent.has(40)
    assert numbers(tmp_path) == list(range(80, 120))


async def test_a_log_that_is_copied_and_truncated_just_as_it_is_taken_up(tmp_path, monkeypatch):
    logger, choose = Logger(tmp_path / "s.csv", random.Random(0)), _succession.Succession.next

    def choose_and_truncate(*arguments):
        found = choose(*arguments)
        if logger.kept == 1 and found[1].part.path == logger.path:
            logger.copy_and_truncate()
        return found

    monkeypatch.setattr(_succession.Succession, "next", choose_and_truncate)
    async with running(agent_toml(tmp_path, FOLLOW, spec=SPEC)) as agent:
        logger.append()
        await agent.has(logger.count)
        logger.rotate()
        await agent.until(lambda: logger.kept == 2)
        await agent.has(logger.count)
    assert numbers(tmp_path) == list(range(logger.count))
