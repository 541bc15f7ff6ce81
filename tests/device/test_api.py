import asyncio
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import driftbus_agent
from driftbus_agent import Answer, Device, DriftbusError
from tests.device.kit import DATA, SPEC, accuracy, agent_toml, logged, samples


def stream(count, seed=0, spell=str):
    return [({"a": a, "b": b}, spell(label)) for a, b, label in samples(count, seed)]


def test_the_public_names():
    assert driftbus_agent.__all__ == ["Answer", "Device", "DriftbusError"]


@pytest.mark.parametrize("delay", [None, 20])
def test_river_scores_a_classifier_and_a_regressor(delay):
    from river import evaluate, metrics

    data = stream(1200, spell=lambda label: label == "yes")
    for metric, good in [(metrics.Accuracy(), 0.9), (metrics.ROCAUC(), 0.95)]:
        model = Device.standalone(["a", "b"], classes=[False, True])
        assert evaluate.progressive_val_score(data, model, metric, delay=delay).get() > good
        assert model.status()["rows"] == 1200
    with pytest.raises(ValueError, match="not compatible"):
        evaluate.progressive_val_score(data, model, metrics.MAE())

    data = [({0: x["a"], 1: x["b"]}, 3 * x["a"] - 10 * x["b"]) for x, _ in data]
    mae = evaluate.progressive_val_score(
        data, Device.standalone([0, 1]), metrics.MAE(), delay=delay
    )
    assert mae.get() < 50  # the best constant scores about 150


def test_a_standalone_device_takes_kinds_for_its_features_and_its_target():
    model = Device.standalone([0], kinds={0: "angle"}, target_kind="angle")
    for step in range(400):
        model.learn_one({0: step * 137.5 % 360}, (step * 137.5 + 90) % 360)
    for heading in (270, -90):  # One direction, whose label is north.
        assert abs((model.predict_one({0: heading}) + 180) % 360 - 180) < 15


def test_river_scores_a_fleets_device_with_the_callers_own_classes(tmp_path):
    from river import evaluate, metrics

    config = agent_toml(tmp_path, spec=SPEC | {"data": DATA | {"classes": ["0", "1"]}})
    data = stream(800, spell=lambda label: int(label == "yes"))
    with Device(config) as model:
        score = evaluate.progressive_val_score(data, model, metrics.Accuracy()).get()
    assert score > 0.9 and score == pytest.approx(accuracy(logged(tmp_path)))


def test_it_needs_no_river():
    script = (
        "import sys; sys.modules['river'] = None; from driftbus_agent import Device;"
        "model = Device.standalone(['a'], ['x', 'y', 'z']); model.learn_one({'a': 1}, 'z');"
        "assert set(model.predict_proba_one({'a': 1})) == {'x', 'y', 'z'}"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_each_label_joins_its_own_prediction(tmp_path):
    with Device(agent_toml(tmp_path)) as model:
        x = {"a": 1, "b": 2, "label": "yes"}  # a label among the features is not learned
        assert model.predict_one(x) in model.predict_proba_one(x)  # one sample
        model.predict_one(dict(x))
        model.predict_one(x)
        model.learn_one(x, "yes")  # the dict that was just asked about
        model.learn_one(dict(x), "no")  # the oldest with these features
        model.learn_one({"a": 5}, "no")  # never asked about
        answer = model.answer({"a": 7, "b": 8}, id=42)
        assert isinstance(answer, Answer) and answer.id == "42"
        outcomes = [model.label(id_, "yes") for id_ in (42, "42", 43)]
        assert outcomes == ["learned", "duplicate", "unknown"]
    assert [row["label"] for row in logged(tmp_path)] == ["no", "", "yes", "no", "yes"]


async def test_coroutines_and_threads_share_a_device_that_then_resumes(tmp_path):
    def teach(seed):
        for x, y in stream(150, seed):
            assert model.label(model.answer(x).id, y) == "learned"

    async with Device(agent_toml(tmp_path)) as model:
        with ThreadPoolExecutor(3) as pool:
            others = [asyncio.wrap_future(pool.submit(teach, seed)) for seed in range(3)]
            teach(3)
            await asyncio.gather(*others)
    with pytest.raises(DriftbusError, match="has been closed"):
        model.predict_one({"a": 1})
    with Device(tmp_path / "d1.toml") as model:
        assert model.status()["rows"] == 600
        assert sum(model.predict_one(x) == y for x, y in stream(50, seed=9)) >= 45


def test_mistakes_raise_and_leave_the_device_working(tmp_path):
    with Device(agent_toml(tmp_path)) as model:
        for x, message in [({"c": 1}, "a, b"), ({"a": "?x"}, "column 'a'"), ([1, 2], "a dict")]:
            with pytest.raises(DriftbusError, match=message):
                model.predict_one(x)
        with pytest.raises(DriftbusError, match="another agent"), Device(tmp_path / "d1.toml"):
            pass
        assert model.predict_one({"a": float("nan"), "b": None}) in ("no", "yes")
        assert (model.status()["rows"], model.status()["rejected"]) == (1, 3)
    with pytest.raises(DriftbusError, match="no probabilities"):
        Device.standalone(["a"]).predict_proba_one({"a": 1})


def test_a_spec_that_does_not_come_is_an_error_and_frees_the_state(tmp_path, broker):
    config = agent_toml(tmp_path, broker=broker.url, spec=None)
    with pytest.raises(DriftbusError, match="no spec has come"), Device(config, timeout=0.2):
        pass
    with Device(agent_toml(tmp_path, broker=broker.url)) as model:
        assert model.answer({"a": 1, "b": 2}).adapting


async def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    agent_toml(tmp_path).rename(tmp_path / "agent.toml")
    monkeypatch.chdir(tmp_path)
    names = {"readings": lambda: stream(3)}
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, names)

    async def requests():
        yield "s1", {"a": 1, "b": 2}

    await names["serve"](requests(), lambda: [("s1", "yes")])
    assert [bool(row["label"]) for row in logged(tmp_path)] == [True] * 4
    assert float(re.search(r"Accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) > 80


def test_labels_that_are_given_by_call_are_not_said_to_be_absent(caplog):
    device = Device.standalone(["a"])
    for number in range(600):
        device.learn_one({"a": number % 7}, number % 7)
    assert "has not come" not in caplog.text
    unlabelled = Device.standalone(["a"])
    for number in range(600):
        unlabelled.predict_one({"a": number % 7})
    assert "has not come" in caplog.text


def test_a_standalone_device_calls_its_target_by_a_plain_name(caplog):
    device = Device.standalone(["a", "target"])
    device.learn_one({"a": 1, "target": 2}, "foo")
    assert "(target)" in caplog.text and "__" not in caplog.text
    Device.standalone(["(Target)"]).learn_one({"(Target)": 1}, 2)
