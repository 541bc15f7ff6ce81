"""The benchmark draws its faults from the seed, and credits only a finding that fits."""

import numpy as np

from driftbus_lab.bench.findings import faults
from driftbus_lab.bench.findings.parts import findings_of
from driftbus_lab.plan import Plan
from driftbus_shared.finding_events import pair
from tests.health.kit import pump, spec, stream


def fleet(devices):
    return faults.with_ranges(
        Plan(spec(), {f"d{n}": stream(pump(n, 1500)) for n in range(devices)})
    )


def test_the_seed_draws_kind_column_size_and_time():
    plan, kinds = fleet(40), faults.SUBTLE
    one, same, other = (faults.draw(plan, kinds, np.random.default_rng(s)) for s in (0, 0, 1))
    assert one == same != other
    assert {f.kind for f in one} == set(kinds) and len({f.column for f in one}) == 4
    assert len({f.start for f in one}) > 30 and min(abs(f.size) for f in one) >= 1


def test_injected_faults_are_found_and_the_control_finds_none():
    plan, random = fleet(5), np.random.default_rng(0)
    drawn = faults.draw(plan, faults.PLAIN[:4], random)
    found, control = findings_of(faults.inject(plan, drawn, random)), findings_of(plan)
    assert all(fault.finding(found) and not fault.finding(control) for fault in drawn)


def test_another_column_device_or_time_is_no_find():
    fault = faults.Fault("d0", "stuck", "flow", 100, 300, 1.0, 1)
    right = {"type": "finding", "finding": 1, "state": "open", "index": 150}
    right |= {"device": "d0", "kind": "stuck", "column": "flow"}
    assert fault.finding(pair([right])).first == right
    wrong = [
        {"column": "speed"},
        {"device": "d1"},
        {"index": 99},
        {"index": 301},
        {"kind": "missing"},
    ]
    assert not any(fault.finding(pair([right | change])) for change in wrong)
