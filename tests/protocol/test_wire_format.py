"""The codec, the topics and the errors of a wrong configuration."""

import zlib

import msgpack
import numpy as np
import pytest
from click.testing import CliRunner

from driftbus_coordinator.cli import main
from driftbus_shared import codec, tensors
from driftbus_shared import messages as m
from driftbus_shared.model import Model, for_wire
from driftbus_shared.topics import MAX_PAYLOAD
from tests.processes import write_toml
from tests.protocol.kit import SPEC, TOPICS, filled, flat_model, make_spec

COLLECT = {"v": 2, "epoch": 7, "cluster": 1, "round": 2, "base": 3}


def test_a_message_is_a_msgpack_map_with_the_protocol_version():
    message = m.Collect(epoch=7, cluster=1, round=2, base=3)
    assert msgpack.unpackb(codec.encode(message)) == {"v": 2, "f": [7, 1, 2, 3]}
    assert codec.decode(msgpack.packb({"v": 2, "f": [7, 1, 2, 3, "later"]}), m.Collect) == message
    assert codec.decode(msgpack.packb(COLLECT | {"later": [1]}), m.Collect) == message


def test_a_default_is_nil_or_left_off_and_an_inner_value_is_an_array_too():
    reason = m.Reason(test="rose", values={"f": 0.5})
    message = m.Found(
        epoch=7,
        boot=8,
        seq=9,
        index=0,
        reason=reason,
        model=flat_model(make_spec()),
        span=m.Span(first=1, last=5, count=2),
    )
    *before, _, span = msgpack.unpackb(payload := codec.encode(message))["f"]
    assert (before, span) == ([7, 8, 9, 0, ["rose", {"f": 0.5}], None, None], [1, 5, 2])
    arrived = codec.decode(payload, m.Found)
    assert arrived.model_dump() == message.model_dump()


def test_a_spec_travels_by_name_with_its_defaults():
    fields = msgpack.unpackb(codec.encode(m.Spec(epoch=7, spec=make_spec())))
    assert fields["spec"]["training"] == make_spec().training.model_dump(exclude_none=True)


@pytest.mark.parametrize("shape", [(), (16, 16), (300, 300)])
@pytest.mark.parametrize("size", [0, 1e-7, 0.02, 1e4])
def test_weights_arrive_exactly_and_a_change_to_half_a_step_of_its_tensor(shape, size):
    rng = np.random.default_rng(0)
    drawn = {"w": size * rng.normal(size=shape), "b": rng.normal(size=3)}
    sent = {name: np.asarray(tensor, np.float16) for name, tensor in drawn.items()}
    weights, change = tensors.pack_weights(sent), tensors.pack_change(sent)
    for name, tensor in sent.items():
        exact, rounded = (tensors.unpack_weights(one)[name] for one in (weights, change))
        assert np.array_equal(exact, tensor) and exact.dtype == rounded.dtype == np.float32
        assert np.abs(rounded - tensor).max() <= float(np.abs(tensor).max()) / 253
    count = sent["w"].size + 3
    assert len(weights[2]) <= 2 * count + 10 and len(change[2]) <= count + 10


def test_the_built_in_model_travels_with_its_widths_for_names_and_shapes():
    spec = make_spec(model={"hidden": [4, 3]})
    packed = tensors.pack_weights(for_wire(spec, filled(spec, 0.5)))
    assert packed[1] == [2, 4, 3, 1]
    assert {name: one.shape for name, one in tensors.unpack_weights(packed).items()} == spec.shapes


@pytest.mark.parametrize(
    "weights",
    [
        ["i1z", {"w": [1]}, zlib.compress(np.float16("nan").tobytes() + b"1", wbits=-15)],
        ["i1z", {"w": [10**6]}, zlib.compress(bytes(10**6 + 2), wbits=-15)],
        ["i1z", {}, b""],
        ["i1z", [2, "x"], b""],
        ["f2z", {"w": [2]}, b"no deflate"],
        ["f2z", {"w": [2**60]}, b""],
        ["f2z", {b"w": [1]}, tensors.pack_deflated(np.ones(1), "f2")[2]],
    ],
    ids=["nan", "bomb", "none", "no width", "not deflated", "unfilled", "no name"],
)
def test_tensors_that_travel_together_must_be_what_they_say(weights):
    with pytest.raises(codec.BadMessage, match="tensor"):
        codec.decode(msgpack.packb({"v": 2, "f": [weights, [[0], [1]]]}), Model)


def test_a_tensor_travels_as_dtype_shape_and_bytes():
    model = flat_model(make_spec(), 0.1)
    payload = codec.encode(model)
    assert msgpack.unpackb(payload)["f"][0]["w0"] == ["f4", [2, 4], b"\xcd\xcc\xcc=" * 8]
    assert np.array_equal(codec.decode(payload, Model).weights["w0"], model.weights["w0"])


def test_half_precision_is_used_only_where_it_holds_the_values():
    spec = make_spec(model={"hidden": [4]})
    sent = for_wire(spec, filled(spec, 0.5) | {"b0": np.full(4, 1e5, np.float32)})
    assert (sent["w0"].dtype, sent["b0"].dtype) == (np.float16, np.float32)
    arrived = codec.decode(
        codec.encode(Model(weights=sent, scaling=flat_model(spec).scaling)), Model
    )
    assert arrived.weights["w0"].dtype == np.float32 and arrived.weights["b0"][0] == 1e5


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"", "malformed"),
        (b"\xc1", "malformed"),
        (b'{"v": 1}', "malformed"),
        (msgpack.packb([1]), "malformed"),
        (msgpack.packb(COLLECT)[:-1], "malformed"),
        (msgpack.packb({"v": 2, "f": [7, 1, None, 3]}), "malformed"),
        (msgpack.packb({"v": 2, "f": 7}), "malformed"),
        (msgpack.packb(COLLECT | {"round": -1}), "malformed"),
        (msgpack.packb(COLLECT | {"round": 2**63}), "malformed"),
        (msgpack.packb(COLLECT | {"v": 1}), "protocol"),
        (msgpack.packb(COLLECT | {"v": "2"}), "malformed"),
        (b"\xdd\xff\xff\xff\xff", "malformed"),
        (b"\x91" * 100_000, "malformed"),
    ],
    ids=lambda value: value if isinstance(value, str) else f"{len(value)} bytes",
)
def test_a_bad_payload_is_refused_with_its_reason(payload, reason):
    with pytest.raises(codec.BadMessage) as bad:
        codec.decode(payload, m.Collect)
    assert bad.value.reason == reason


def test_an_oversized_payload_is_refused_unread():
    with pytest.raises(codec.BadMessage, match="oversized"):
        codec.decode(bytes(MAX_PAYLOAD + 1), m.Collect)


@pytest.mark.parametrize(
    "tensor",
    [["f4", [2**40], b""], ["f4", [-1], b""], ["f8", [1], bytes(8)], ["O", [1], b"x"], [0.5]],
)
def test_a_tensor_must_be_what_it_says(tensor):
    fields = {"v": 2, "weights": {"w0": tensor}, "scaling": {"mean": [0], "scale": [1]}}
    with pytest.raises(codec.BadMessage, match="tensor"):
        codec.decode(msgpack.packb(fields), Model)


@pytest.mark.parametrize(
    ("topic", "kind"),
    [
        ("spec", m.Spec),
        ("catalog", m.Catalog),
        ("up/truck-1/update", m.Update),
        ("down/truck-1/receipt", m.Receipt),
        ("clusters/3/collect", m.Collect),
        ("clusters/3/model", m.Version),
        ("library/3", m.Version),
    ],
)
def test_the_topic_names_the_kind_of_message(topic, kind):
    assert codec.kind_on(TOPICS, f"driftbus/plant/{topic}") is kind


@pytest.mark.parametrize(
    "topic",
    [
        "driftbus/plants/spec",
        "driftbus/plant/up/a/b/hello",
        "driftbus/plant/up//hello",
        "driftbus/plant/up/a b/hello",
        "driftbus/plant/up/a\n/hello",
        f"driftbus/plant/up/{'a' * 65}/hello",
        "driftbus/plant/up/a/assignment",
        "driftbus/plant/down/a/update",
    ],
)
def test_no_message_belongs_on_other_topics(topic):
    with pytest.raises(codec.BadMessage, match="misaddressed"):
        codec.kind_on(TOPICS, topic)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"fleet": "a/b"}, "fleet: String should match"),
        ({"rounds": {"samples": 5}}, "rounds.samples: Input should be greater than or equal to 30"),
        ({"rounds": {"sample": 50}}, "rounds.sample: unknown key"),
        ({"data": {"features": ["a"], "task": "regression"}}, "data: task needs a target"),
        ({"policy": {"name": "gaurded"}}, "policy.name: unknown name 'gaurded'. Did you mean"),
        ({"coordinator": {"aggregator": "mean"}}, "Known: fedavg, median"),
        ({"coordinator": {"clip": -1}}, "coordinator.clip: Input should be greater than or"),
        ({"coordinator": {"clip": 0.5}}, "coordinator.clip: expected 0"),
        ({"broker": {"url": "http://127.0.0.1"}}, "broker.url: expected mqtt://"),
        ({"format": 2, "later": 1}, "upgrade Driftbus"),
    ],
)
def test_a_wrong_configuration_exits_2_with_the_key_and_what_was_expected(tmp_path, changes, words):
    config = write_toml(tmp_path / "fleet.toml", SPEC | changes)
    result = CliRunner().invoke(main, ["history", "--config", str(config)], catch_exceptions=False)
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "cannot read"), (b"a =", "not valid TOML"), (b"\xff", "not UTF-8")],
)
def test_an_unreadable_configuration_exits_2(tmp_path, content, words):
    if content:
        (tmp_path / "fleet.toml").write_bytes(content)
    result = CliRunner().invoke(main, ["serve", "--config", str(tmp_path / "fleet.toml")])
    assert result.exit_code == 2 and words in result.stderr
