"""Labels that come long after their samples, and after a restart, a crash or a migration."""

import http.client
import json
import resource
import shutil
import sqlite3
import subprocess
import time
import tomllib
from pathlib import Path

import pytest

from driftbus_agent import Device, DriftbusError
from driftbus_agent.core.task import Task
from driftbus_agent.storage import waiting_file
from tests.device.kit import DATA, SPEC, agent_toml, append, logged, samples
from tests.health.kit import COLUMNS, pump
from tests.processes import free_port, wait_until, write_toml

DAY = 86_400


def ask(device, count, first=0):
    for n, (a, b, _) in enumerate(samples(count), first):
        device.answer({"a": a, "b": b}, n)


def test_by_default_a_label_is_learned_a_day_late_at_1_hz_and_after_a_restart(tmp_path):
    config = agent_toml(tmp_path, output={})
    with Device(config) as device:
        ask(device, DAY + 2)
        assert device.label(0, "yes") == "learned"
        assert device.label(0, "yes") == "duplicate"
    assert (tmp_path / "d1.state/waiting.sqlite").stat().st_size < 250 * DAY
    with Device(config) as device:
        assert [device.label(n, "no") for n in (1, DAY + 1)] == ["learned", "learned"]
        assert device.label(0, "no") == "unknown"


def test_labels_from_before_a_restart_teach_the_model_and_reach_the_log(tmp_path):
    config = agent_toml(tmp_path)
    with Device(config) as device:
        ask(device, 500)
    with Device(config) as device:
        outcomes = {device.label(n, label) for n, (_, _, label) in enumerate(samples(500))}
        assert outcomes == {"learned"}
        right = [device.predict_one({"a": a, "b": b}) == y for a, b, y in samples(100, seed=1)]
    assert sum(right) > 85
    assert sum(bool(row["label"]) for row in logged(tmp_path)) == 500


def test_only_the_stored_number_waits(tmp_path):
    with Device(agent_toml(tmp_path, labels={"pending": 10, "stored": 300})) as device:
        ask(device, 1000)
        assert [device.label(n, "no") for n in (689, 690)] == ["unknown", "learned"]


def test_the_file_has_a_bound_in_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting_file, "MAX_BYTES", 50_000)
    with Device(agent_toml(tmp_path, labels={"pending": 10})) as device:
        ask(device, 5000)
        assert [device.label(n, "no") for n in (0, 4900)] == ["unknown", "learned"]
    assert (tmp_path / "d1.state/waiting.sqlite").stat().st_size < 150_000


def test_switched_off_it_keeps_no_reading_on_disk(tmp_path):
    with Device(agent_toml(tmp_path, labels={"pending": 10})) as device:
        ask(device, 50)
    assert (file := tmp_path / "d1.state/waiting.sqlite").exists()
    with Device(agent_toml(tmp_path, labels={"pending": 10, "stored": 0})) as device:
        ask(device, 500, first=50)
        assert [device.label(n, "no") for n in (0, 100, 549)] == ["unknown", "unknown", "learned"]
    assert not file.exists()


def test_a_damaged_file_is_set_aside_and_a_later_one_is_refused(tmp_path, caplog):
    config, file = agent_toml(tmp_path), tmp_path / "d1.state/waiting.sqlite"
    with Device(config) as device:
        ask(device, 5)
    file.write_text(json.dumps(list(range(2000))))
    with Device(config) as device:
        assert device.label(0, "no") == "unknown"
        ask(device, 5)
    assert "is damaged" in caplog.text
    db = sqlite3.connect(file)
    db.execute("PRAGMA user_version = 99")
    db.close()
    with pytest.raises(DriftbusError, match="has format 99"), Device(config):
        pass


@pytest.fixture
def learned(monkeypatch):
    """For each label that reaches the task: its prediction, and the columns that had failed."""
    seen, learn = [], Task.learn

    def note(task, prediction, y, failed, rereading):
        seen.append((prediction, failed))
        learn(task, prediction, y, failed, rereading)

    monkeypatch.setattr(Task, "learn", note)
    return seen


@pytest.mark.parametrize(
    ("change", "failed"),
    [
        ({"features": ["c", "a", "b"], "optional": ["c"]}, ("c",)),
        ({"features": ["b", "a"]}, ()),
        ({"features": ["b"]}, ()),
        ({"history": {"clock": ["day"]}}, ()),
        ({"task": "multiclass", "classes": ["unsure", "no", "yes"]}, ()),
    ],
    ids=["added", "reordered", "dropped", "history", "class"],
)
def test_samples_wait_through_a_migration(tmp_path, learned, change, failed):
    points = list(samples(200))
    with Device(agent_toml(tmp_path)) as device:
        served = [device.answer({"a": a, "b": b}, n) for n, (a, b, _) in enumerate(points)]
    data = DATA | change
    config = agent_toml(tmp_path, spec=SPEC | {"data": data})
    with Device(config) as device:
        device.answer({"a": 7, "b": 8, "c": 9}, "new")
    with Device(config) as device:
        assert {device.label(n, y) for n, (_, _, y) in enumerate(points)} == {"learned"}
        assert device.label("new", "no") == "learned"
    for (a, b, _), answer, (made, lacking) in zip(points, served, learned[:200], strict=True):
        inputs = dict(zip(data["features"], made.x, strict=False))
        assert (inputs.get("a", a), inputs["b"], lacking) == (a, b, failed)
        assert data["classes"][int(made.value)] == answer.prediction
        assert made.output[-1] == answer.probabilities["yes"]
    assert (learned[200][0].x[data["features"].index("b")], learned[200][1]) == (8, ())


def test_categories_and_samples_without_an_id_are_found_by_name(tmp_path, learned):
    def config(features, gears):
        data = DATA | {"features": features, "categories": {"gear": gears}}
        return agent_toml(tmp_path, spec=SPEC | {"data": data})

    with Device(config(["a", "gear"], ["low", "high"])) as device:
        device.predict_one({"a": 3.0, "gear": "high"})
    with Device(config(["gear", "a"], ["high", "reverse", "low"])) as device:
        device.learn_one({"a": 3.0, "gear": "high"}, "yes")
    assert [(made.index, made.x.tolist()) for made, _ in learned] == [(0, [1, 0, 0, 3])]


def test_an_unlisted_category_is_learned_as_none_of_the_listed(tmp_path, learned):
    data = DATA | {"features": ["a", "gear"], "categories": {"gear": ["low", "high"]}}
    with Device(agent_toml(tmp_path, spec=SPEC | {"data": data})) as device:
        for gear in ["high"] * 50 + ["reverse"] * 200:
            device.learn_one({"a": len(learned), "gear": gear}, "yes" if len(learned) % 2 else "no")
        assert not device.status()["findings"]
    assert {(*made.x[1:], failed) for made, failed in learned[50:]} == {(0, 0, ())}


def test_samples_of_another_job_are_not_learned(tmp_path, caplog):
    with Device(agent_toml(tmp_path)) as device:
        ask(device, 5)
    with Device(agent_toml(tmp_path, spec=SPEC | {"data": DATA | {"target": "other"}})) as device:
        ask(device, 5, first=5)
        assert device.label(0, "yes") == "unknown"
    assert "5 samples of an earlier model" in caplog.text


def test_a_file_of_format_1_is_migrated_together_with_its_spec(tmp_path):
    pumps = shutil.copytree(Path(__file__).parents[1] / "releases/0.2.0/pumps", tmp_path / "pumps")
    fleet = tomllib.loads((pumps / "fleet.toml").read_text())
    fleet["data"] |= {"features": ["heat", *COLUMNS[:3]], "optional": ["heat"]}
    write_toml(pumps / "fleet.toml", fleet)
    power = pump(9, 740)[:, 3]
    for indices in (range(700, 720), range(720, 740)):
        with Device(pumps / "agent.toml") as device:
            assert {device.label(index, power[index]) for index in indices} == {"learned"}


def unlabelled(first, last):
    return "".join(f"{n},{n},1,\n" for n in range(first, last))


def kill_when_waiting(agent, count):
    wait_until(lambda: len(agent.lines) == count)
    time.sleep(3.5)  # Seconds' worth may be lost.
    agent.kill()


@pytest.mark.parametrize("before", [0, 100], ids=["first run", "after a checkpoint"])
def test_samples_outlive_a_kill(tmp_path, processes, learned, before):
    config = agent_toml(tmp_path, {"kind": "stdin"})
    if before:
        with Device(config) as device:
            for n in range(before):
                device.answer({"a": n, "b": 1}, n)
                assert n % 2 or device.label(n, "no") == "learned"
    agent = processes.agent(config, stdin=subprocess.PIPE)
    agent.popen.stdin.write(f"id,a,b,label\n{unlabelled(before, 3000)}".encode())
    agent.popen.stdin.flush()
    kill_when_waiting(agent, 3000 - before)
    with Device(config) as device:
        device.answer({"a": 3000, "b": 1}, 3000)
        outcomes = [device.label(n, "no") for n in range(3001)]
    assert outcomes == ["unknown", "learned"] * (before // 2) + ["learned"] * (3001 - before)
    assert sorted((made.index, made.x[0]) for made, _ in learned) == [(n, n) for n in range(3001)]


def test_rows_that_are_read_again_after_a_kill_wait_only_once(tmp_path, processes):
    source = tmp_path / "in.csv"
    source.write_text("id,a,b,label\n" + unlabelled(0, 100))
    config = agent_toml(tmp_path, {"kind": "follow", "path": "in.csv"})
    config.write_text(config.read_text().replace("[output]", '[output]\nanswers = "-"'))
    agent = processes.agent(config)
    wait_until((tmp_path / "d1.state/checkpoint").exists, timeout=20)
    append(source, unlabelled(100, 200))
    kill_when_waiting(agent, 200)
    append(source, "".join(f"{n},,,no\n" for n in range(200)) + unlabelled(200, 201))
    agent = processes.agent(config)
    wait_until(lambda: len(agent.lines) == 101)
    assert agent.stop() == 0
    labelled = [int(row["index"]) for row in logged(tmp_path) if row["label"]]
    assert sorted(labelled) == list(range(200)) and "rows 201" in agent.log


def test_the_label_of_a_sample_that_a_full_disk_lost_is_unknown(tmp_path, processes):
    port = free_port()
    tables = {"labels": {"pending": 10}, "output": {}}
    config = agent_toml(tmp_path, {"kind": "http", "port": port}, **tables)
    # The limit below would cut the bytecode of a late import short, and break every later test.
    agent = processes.agent(config, env={"PYTHONDONTWRITEBYTECODE": "1"})
    agent.wait_for("listening on")
    client = http.client.HTTPConnection("127.0.0.1", port)

    def post(path, **body):
        client.request("POST", path, json.dumps(body))
        with client.getresponse() as response:
            response.read()
            return response.status

    soft, hard = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (4000, hard))
    assert {post("/predict", id=n, a=n, b=1) for n in range(300)} == {200}
    agent.wait_for("samples that wait for a label are lost")
    assert post("/label", id=0, label="no") == 404
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (soft, hard))
    assert {post("/predict", id=n, a=n, b=1) for n in range(300, 600)} == {200}
    assert [post("/label", id=n, label="no") for n in (1, 299, 300)] == [404, 200, 200]
    client.close()
    assert agent.stop() == 0 and "duplicate" not in agent.log
