"""Labels that come late, twice or never."""

import tracemalloc

import pytest

from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.learners import load_backend
from driftbus_agent.serving.pipeline import Rejected, SamplePipeline
from driftbus_agent.serving.settings import LabelSettings
from driftbus_agent.storage.prediction_log import PredictionLog
from driftbus_shared.spec import FleetSpec
from tests.device.kit import DATA, SPEC, logged, samples


def make_pipeline(folder, data=DATA, **settings):
    spec = FleetSpec(**SPEC | {"data": data})
    pipeline = SamplePipeline(
        Agent(spec, "d1", load_backend("numpy", spec), boot=1), LabelSettings(**settings)
    )
    pipeline.log = PredictionLog(folder / "d1.log.csv", "d1", None)
    pipeline.on_served = pipeline.log.add
    return pipeline


def test_the_prediction_that_was_served_is_the_one_scored(tmp_path, monkeypatch):
    pipeline = make_pipeline(tmp_path)
    point = {"a": 290.0, "b": -4.0}
    served = pipeline.take(point | {"id": "early"})
    for a, b, label in samples(600, flipped=served.prediction == "yes"):
        pipeline.take({"a": a, "b": b, "label": label})
    now = pipeline.take(point).prediction
    assert now != served.prediction

    scored = []
    monkeypatch.setattr(
        pipeline.agent.task, "learn", lambda prediction, *_: scored.append(prediction)
    )
    assert pipeline.take({"id": "early", "label": now}) == "learned"
    assert pipeline.take({"id": "early", "label": now}) == "duplicate"
    assert [(p.index, p.output.item()) for p in scored] == [(0, served.probabilities["yes"])]
    pipeline.log.close()
    first = logged(tmp_path)[0]
    assert (first["label"], first["prediction"]) == (now, served.prediction)


def test_only_the_last_answers_wait_and_the_log_stays_in_order(tmp_path):
    pipeline = make_pipeline(tmp_path, pending=3)
    for n in range(5):
        pipeline.take({"id": str(n), "a": 1.0, "b": 2.0})
    assert pipeline.label("1", "yes") == "unknown"
    assert pipeline.label("3", "maybe") == "unusable"
    assert pipeline.label("3", "YES") == "learned"
    pipeline.log.flush()
    assert [row["index"] for row in logged(tmp_path)] == ["0", "1"]
    assert pipeline.label("2", "no") == "learned"
    pipeline.log.close()
    assert [row["label"] for row in logged(tmp_path)] == ["", "", "no", "yes", ""]


def test_a_reused_id_means_its_newest_sample(tmp_path):
    pipeline = make_pipeline(tmp_path, id="ticket")
    for a in (1.0, 2.0):
        pipeline.take(pipeline.read({"Ticket": 7, "a": a, "b": 0}))
    assert pipeline.take(pipeline.read({"ticket": "7", "label": "no"})) == "learned"
    pipeline.log.close()
    assert [row["label"] for row in logged(tmp_path)] == ["", "no"]


def test_labels_that_never_come_take_no_more_memory(tmp_path):
    pipeline = make_pipeline(tmp_path, pending=100)

    def growth(count):
        for a, b, _ in samples(count):
            pipeline.take({"a": a, "b": b})
        pipeline.log.flush()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        # The monitor holds back more rows as it ages, up to a limit.
        before, after = growth(5000), growth(4000)
    finally:
        tracemalloc.stop()
    assert after - before < 40_000  # 4,000 waiting answers would take about 3 MB


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"speed": 1}, "none of the expected keys: a, b"),
        ({"label": "no"}, "none of the features is given: a, b"),
        ({"a": "fast", "b": None}, "column 'a'"),
        ({"a": 1, "id": "x" * 257}, "the limit is 256"),
    ],
)
def test_a_record_that_cannot_be_used_takes_no_index(tmp_path, record, message):
    pipeline = make_pipeline(tmp_path)
    with pytest.raises(Rejected, match=message):
        pipeline.take(pipeline.read(record))
    assert pipeline.agent.rows == 0


def test_a_feature_named_id_stays_a_feature_and_classes_stay_text(tmp_path):
    pipeline = make_pipeline(tmp_path, DATA | {"features": ["id"], "classes": ["=1+1", "a,b"]})
    answers = [pipeline.take(pipeline.read({"id": 5, "label": label})) for label in ("=1+1", "a,b")]
    assert answers[0].id != answers[1].id
    pipeline.log.close()
    assert [row["label"] for row in logged(tmp_path)] == ["'=1+1", "a,b"]
