"""What `replay` takes a column for, and that readings with one timestamp are one sample."""

import io
import json

import numpy as np
import pytest

from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_lab.logs import Request, load_logs
from driftbus_lab.logs.recognition import recognise
from driftbus_lab.plan import Stream
from driftbus_shared.spec import DataSpec
from tests.device.kit import run_to_end
from tests.device.test_gateways import T, read
from tests.kinds.inputs import pump, replay, write, write_rows

LONG = ("--long", "name,value", "--target", "power", "--history", "off")
N = 2000
ROW = np.arange(N)


def noise(spread, seed=0):
    return np.random.default_rng(seed).normal(0, spread, N)


def steps(*levels):
    return np.resize(np.repeat(levels, 100), N).astype(float)


USE = np.cumsum(np.abs(3 + noise(2))).round(1)
DAY = np.sin(ROW / 46)
COLUMNS = [
    ("angle", "x", (20 * DAY + noise(4)).round() % 360),
    ("angle", "x", np.cumsum(noise(15)) % 360),
    ("angle", "x", (np.cumsum(noise(15)) + 180) % 360 - 180),
    ("angle", "WindDir", (np.cumsum(noise(70)) // 22.5 * 22.5 + 10) % 360),
    ("angle", "sun_azimuth", ROW * 1.25 % 360),
    ("counter", "x", USE),
    ("counter", "x", USE % 700),
    ("counter", "x", (65000 + ROW) % 65536),
    ("counter", "x", (USE * 10).round() % 4096),
    ("counter", "energy_kWh", USE / 100),
    ("counter", "odometer", 81000 + USE // 40),
    ("setting", "x", steps(20, 40, 30)),
    ("setting", "x", steps(0, 1)),
    ("setting", "temp_setpoint", steps(20, 21, 22, 21)),
    (None, "wind_dir", 200 + 30 * DAY + noise(4)),
    (None, "x", np.where(steps(0, 1), 350 + noise(2), 0)),
    (None, "x", np.where(steps(0, 1), 350 + noise(2), np.abs(noise(1, 1)))),
    (None, "x", np.random.default_rng(0).uniform(0, 360, N)),
    (None, "x", 180 + 179 * DAY),
    (None, "x", ROW),
    (None, "count", ROW + 1),
    (None, "x", ROW % 360),
    (None, "x", ROW // 12 % 24),
    (None, "x", ROW * 7 // 60 % 60),
    (None, "x", 1.7e9 + USE),
    (None, "elapsed", USE),
    (None, "x", 20 + USE / 80),
    (None, "battery_energy_remaining", USE),
    (None, "x", (900 - 880 * np.exp(-ROW / 900)).round(1)),
    (None, "total_power", 500 + 100 * DAY + noise(5)),
    (None, "x", (20 + 3 * DAY).round()),
    (None, "x", (20 + 3 * DAY + noise(0.1)).round() + 10 * (ROW > 1500)),
    (None, "x", steps(20, 21)),
    (None, "x", np.where(ROW > 300, 20, 20 + noise(1))),
    (None, "x", np.repeat(noise(5)[:100], 20)),
    (None, "setpoint", 20 + noise(1)),
    (None, "setpoint", np.full(N, 20)),
]


def kind_of(name, values, as_target=False):
    other, values = noise(1, 9), values.astype(float)
    features, target = ("other", name) if as_target else (name, "other")
    x, y = (other, values) if as_target else (values, other)
    data = DataSpec(features=(features,), target=target, task="regression", time="at")
    found = dict(recognise(data, {"d": Stream(x[:, None], y, 60.0 * ROW)}))
    return found[name].kind if found else None


@pytest.mark.parametrize(("kind", "name", "values"), COLUMNS)
def test_only_plain_cases_are_recognised(kind, name, values):
    assert kind_of(name, values) == kind
    assert kind_of(name, np.where(ROW % 97 == 5, np.nan, values)) == kind
    assert kind_of(name, values, as_target=True) == (kind if kind == "angle" else None)


@pytest.mark.parametrize(
    ("name", "target", "kinds"),
    [
        ("angle_wraps", "power", {"wind_dir": "angle", "nacelle": "angle"}),
        ("angle_wraps", "wind_dir", {"wind_dir": "angle", "nacelle": "angle"}),
        ("counter_daily", "power", {"today": "counter", "count": "counter"}),
        ("angle_control", "power", {}),
        ("coarse_offset", "power", {}),
        ("night", "panel_temp", {}),
    ],
)
def test_the_kinds_of_made_up_logs(tmp_path, name, target, kinds):
    assert load_logs(Request((write(name, tmp_path),), target)).data.kinds == kinds


def test_a_setting_that_is_sent_on_change_is_held(tmp_path):
    run = replay(write("on_change", tmp_path), *LONG)
    assert run.spec["data"]["kinds"] == {"setpoint": "setting"}
    assert "'setpoint' is a setting" in run.output and "--kind setpoint=plain" in run.output
    assert len(run.predictions) == 800 and "Imputed" not in run.output
    assert not [event for event in run.events if "finding" in event["type"]]


def test_a_given_kind_overrides_what_is_recognised(tmp_path):
    flags = ("--kind", "SetPoint=plain", "--kind", "flow=setting")
    run = replay(write("on_change", tmp_path), *LONG, *flags)
    assert run.spec["data"]["kinds"] == {"flow": "setting"}
    assert "add --kind setpoint=setting" in run.output


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("--kind flow=rate", "COL=counter"),
        ("--kind flw=plain", "'flw', which is not a feature"),
        ("--kind flow=angle --kind Flow=plain", "--kind is given twice"),
    ],
)
def test_a_wrong_kind_is_refused(tmp_path, flags, said):
    assert said in replay(write("long_gap", tmp_path), *LONG, *flags.split(), exit_code=2).output


def test_a_pause_splits_no_sample_in_a_replay(tmp_path):
    run = replay(write("long_gap", tmp_path), *LONG)
    assert [bool(row["label"]) for row in run.predictions] == [True] * 60
    assert "Imputed" not in run.output


async def test_a_pause_splits_no_sample_on_a_device(tmp_path):
    status = (await run_to_end(write("long_gap.agent.toml", tmp_path))).status()
    assert (status["rows"], status["rejected"], status["imputed"]) == (60, 0, 0)


def samples(text, live, kinds=None, **options):
    data = DataSpec(features=("a", "b"), target="y", task="regression", time="t", kinds=kinds or {})
    table = read_table(
        io.BytesIO(text.encode()), ReadOptions(**options), Columns.of(data), live=live
    )
    return [tuple(row.values.get(name) for name in "taby") for row in table]


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_each_timestamp_is_one_sample_in_any_order_and_after_any_pause(seed, live):
    random, lines, sent = np.random.default_rng(seed), ["t,k,v"], []
    for n, t in enumerate(np.cumsum(random.choice([10, 10, 10, 3, 9000], 200)).tolist()):
        names = ["a", "y", *["b"] * (n % 50 == 0)]
        lines += [f"{t},{name},{n}" for name in random.permutation(names)]
        sent.append((t, n, n // 50 * 50, n))
    assert samples("\n".join(lines), live, {"b": "setting"}, long=("k", "v")) == sent


def test_a_pause_splits_no_round_of_polled_readings():
    starts = [0, 10, 20, 9000, 9010]
    lines = [f"{t + i},{name},{t}" for t in starts for i, name in enumerate("yab")]
    found = samples("\n".join(["t,k,v", *lines]), False, long=("k", "v"))
    assert found == [(t + 2, t, t, t) for t in starts]


def test_a_setting_that_changes_between_two_samples_goes_with_the_second():
    lines = ["0,b,1", *(f"{t},{name},{t}" for t in (0, 10, 20) for name in "ay"), "21,b,2"]
    text = "\n".join(["t,k,v", *lines, "30,a,30", "30,y,30"])
    found = samples(text, False, {"b": "setting"}, long=("k", "v"))
    assert found[2:] == [(20, 20, 1, 20), (30, 30, 2, 30)]


def test_messages_with_one_timestamp_are_one_sample():
    whole = [(dict.fromkeys(("fuel", "speed", "rpm"), t), T + t) for t in (0, 10, 20, 9000, 9010)]
    assert read(*(f"m {k}={v} {at}" for values, at in whole for k, v in values.items())) == whole


@pytest.mark.parametrize("form", ["csv", "jsonl"])
def test_wide_rows_that_fill_other_columns_are_one_sample(form):
    if form == "csv":
        text = "t,a,b,y\n" + "".join(f"{t},{t},,\n{t},,{t},{t}\n" for t in range(1, 6))
    else:
        parts = [{"t": t} | dict.fromkeys(names, t) for t in range(1, 6) for names in ("a", "by")]
        text = "\n".join(map(json.dumps, parts))
    whole = [(t,) * 4 for t in range(1, 6)]
    assert samples(text, live=False) == whole
    assert samples(text, live=True)[2:] == whole[1:]  # The first shows that they come split.


@pytest.mark.parametrize("live", [False, True])
def test_rows_that_repeat_a_column_stay_apart(live):
    text = "t,a,b,y\n1,1,,\n1,1,2,\n1,3,4,5\n2,,6,\n3,7,,\n"
    assert [row[1] for row in samples(text, live)] == [1, 1, 3, None, 7]


def test_split_rows_are_merged_for_each_device(tmp_path):
    rows = [
        {"time": x["time"], "pump": name, "flow": "", "power": ""} | {key: x[key] + offset}
        for *_, x in pump(30)
        for key in ("flow", "power")
        for name, offset in (("one", 0), ("two", 1000))
    ]
    path = write_rows(tmp_path / "log.csv", rows)
    logs = load_logs(Request((path,), "power", device_column="pump"))
    assert (logs.rows, logs.counts.missing, logs.counts.unlabelled) == (60, 0, 0)
    assert logs.streams["one"].y.max() < 1000 < logs.streams["two"].x.min()


def test_on_off_and_true_false_are_default_features(tmp_path):
    logs = load_logs(Request((write("on_off", tmp_path),), "power"))
    contact = logs.streams["on_off"].x[:, logs.data.features.index("contact")]
    assert contact.tolist() == [i // 22 % 2 for i in range(1200)]
    state = logs.streams["on_off"].x[:, logs.data.features.index("state")]
    assert state.tolist() == [i // 14 % 2 for i in range(1200)]


def test_on_and_off_stay_words_as_classes_and_among_other_words(tmp_path):
    rows = [
        x | {"fan": ["on", "off", "auto"][i % 3], "run": ["ON", "OFF"][i % 2]}
        for i, _, x in pump(60)
    ]
    path = write_rows(tmp_path / "log.csv", rows)
    assert load_logs(Request((path,), "run")).left_out == ["fan"]
    data = load_logs(Request((path,), "run", ("fan",))).data
    assert (data.classes, data.categories) == (("OFF", "ON"), {"fan": ("auto", "off", "on")})


@pytest.mark.parametrize(("word", "count"), [("ERR", 5), ("ERR", 700), ("unavailable", 1100)])
def test_a_column_with_unreadable_cells_is_still_numbers(tmp_path, word, count):
    rows = [x | {"temp": word} if i < count else x for i, _, x in pump(1300)]
    logs = load_logs(Request((write_rows(tmp_path / "log.csv", rows),), "power"))
    assert (logs.data.features, logs.data.categories) == (("flow", "temp"), {})
    assert (logs.rows, logs.counts.missing) == (1300, count)


def test_a_merged_row_keeps_the_reason_for_a_lost_cell():
    text = b"t,a,b,y\n1,ERR,2,\n1,,,3\n"
    columns = Columns(("a", "b", "y"), time="t")
    (row,) = read_table(io.BytesIO(text), ReadOptions(), columns, live=False)
    assert row.values == {"t": 1, "a": None, "b": 2, "y": 3} and "ERR" in row.lost["a"]


@pytest.mark.parametrize("parts", [("speed", "rpm fuel"), ("speed rpm", "fuel")])
def test_objects_on_one_topic_are_joined_once_two_have_shared_a_time(parts):
    stamps = [f"2026-01-01T10:05:0{n}Z" for n in range(5)]
    messages = [
        {"Time": at, "OBD": dict.fromkeys(part.split(), n)}
        for n, at in enumerate(stamps)
        for part in parts
    ]
    whole = [(dict.fromkeys(("speed", "rpm", "fuel"), n), T + n) for n in range(1, 5)]
    assert read(*messages, scattered=False)[2:] == whole
