"""The benchmark draws its faults from the seed, and credits only a finding that fits."""

import math

import numpy as np
import pytest

from driftbus_lab.bench.findings import alike, faults, scores
from driftbus_lab.bench.findings.parts import flat_fleet, reports_of
from driftbus_lab.plan import Plan
from tests.health.kit import COLUMNS, START, pump, spec, stream


def fleet(devices):
    streams = {f"d{n}": stream(pump(n, 1500)) for n in range(devices)}
    return faults.with_ranges(Plan(spec(), streams))


def report(row, device="d0", kind="stuck", column="flow"):
    return scores.Report({device: row}, kind, column, row - 5, float(row), math.inf, False)


def write_truth(folder, name, *lines):
    (folder / "truth").mkdir()
    (folder / "truth" / f"{name}.csv").write_text("\n".join(lines))


def test_the_seed_draws_offsets_for_a_third_of_the_devices_in_columns_that_vary():
    plan = fleet(60)
    for log in plan.streams.values():
        log.x[:, 0] = 7
    one, same, other = (faults.draw_offsets(plan, seed, 5, 32) for seed in (0, 0, 1))
    assert one == same != other
    assert len({f.device for f in one}) == 20 and {f.column for f in one} == set(COLUMNS[1:])
    assert {f.size for f in one} == {-5, 5} and len({f.start for f in one}) > 15


def test_an_offset_lasts_and_all_logs_are_cut_together_after_the_last_scored_row():
    plan, fault = fleet(2), faults.Fault("d0", "offset", "power", 500, 532, -1)
    streams = faults.cut(faults.inject(plan, [fault]), [fault]).streams
    rows, power = len(streams["d0"].y), plan.streams["d0"].y
    assert 532 < rows == len(streams["d1"].y) < 600
    change = (streams["d0"].y - power[:rows]) / power.std()
    assert np.allclose(change[:500], 0) and np.allclose(change[500:], -1)


def test_plain_faults_are_found_and_the_control_finds_none():
    plan = fleet(5)
    drawn = faults.draw_plain(plan, 0)
    found, control = (
        scores.findings(reports_of(faults.cut(one, drawn)))
        for one in (faults.inject(plan, drawn), plan)
    )
    assert len(drawn) == 5
    assert all(fault.is_named(found) and not fault.is_named(control) for fault in drawn)


def test_another_column_device_time_or_kind_is_no_find():
    fault = faults.Fault("d0", "stuck", "flow", 100, 300, 1.0)
    assert fault.is_named([report(150)])
    wrong = [report(150, column="speed"), report(150, "d1"), report(150, kind="missing")]
    assert not fault.is_named([*wrong, report(99), report(301)])


def test_only_the_first_finding_can_name_an_offset():
    fault = faults.Fault("d0", "offset", "flow", 100, 300, 1.0)
    assert fault.is_named([report(160, column="speed"), report(150)])
    assert not fault.is_named([report(160), report(150, column="speed")])


def test_a_finding_holds_until_it_closes_and_a_note_for_some_rows():
    fields = {"device": "d0", "kind": "deviates", "column": "flow", "since_index": 1, "at": 0.0}
    events = [
        {"type": "finding", "finding": 1, "state": "open", "index": 10},
        {"type": "finding", "finding": 2, "state": "open", "index": 20},
        {"type": "note", "index": 30},
        {"type": "finding", "finding": 1, "state": "closed", "index": 40},
    ]
    found = scores.reports(fleet(1), [fields | event for event in events])
    assert [(one.rows["d0"], one.until) for one in found] == [(10, 40), (20, math.inf), (30, 158)]
    assert scores.findings(found) == found[:2]


def test_a_finding_of_the_fleet_is_at_each_devices_own_row():
    plan = fleet(2)
    plan.streams["d1"].time[:] -= 300
    event = {"type": "finding", "finding": 1, "state": "open", "kind": "stuck", "column": "flow"}
    event |= {"device": None, "devices": ["d0", "d1"], "index": 50, "since_index": 1}
    (found,) = scores.reports(plan, [event | {"at": START + 50}])
    assert found.rows == {"d0": 50, "d1": 350}


def test_only_a_missing_sensor_that_is_really_blank_is_excused():
    plan = fleet(2)
    plan.streams["d0"].x[100:200, 2] = np.nan
    counted = [report(150), report(500, kind="missing"), report(150, "d1", "missing")]
    assert scores.outside_blanks(plan, [report(150, kind="missing"), *counted]) == counted


def test_an_engine_is_warned_ten_cycles_before_its_end(tmp_path):
    write_truth(tmp_path, "failures", "device,fails_at_row", "a,200", "b,200", "c,200", "d,200")
    found = [report(190, "a"), report(191, "b"), report(59, "c"), report(60, "d")]
    assert scores.turbofan(tmp_path, found) == (4, 3, 1)


def test_the_end_of_a_wells_log_is_no_find(tmp_path):
    write_truth(tmp_path, "events", "device,last_normal_row", "a,100", "b,100")
    found = [report(101, "a"), report(50, "b"), report(100, "b"), report(300, "b", "input_stopped")]
    assert scores.wells(tmp_path, found) == (2, 1, 2)


@pytest.mark.parametrize("zeros", [0.9, 1.0])
def test_a_flat_target_has_its_share_of_zeros(zeros):
    assert [np.mean(s.y == 0) for s in flat_fleet(0, zeros).streams.values()] == [zeros] * 3


def test_a_fault_that_comes_again_counts_as_right_only_if_it_names_its_own_diagnosis():
    tables = [pump(seed, 1100) for seed in range(2)]
    for log, start in zip(tables, (600, 800), strict=True):
        log[start:, 2] += 60
    plan = Plan(spec(), {f"d{n}": stream(log) for n, log in enumerate(tables)})
    for second, expected in (
        ("flow up", {"first": 1, "right": 1}),
        ("another", {"first": 2, "first and wrong": 1}),
    ):
        causes = {"d0": alike.Cause("flow up", 600), "d1": alike.Cause(second, 800)}
        assert +alike.recognised(plan, causes) == expected
