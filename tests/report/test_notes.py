"""What a run folder and its report say of notes, explained findings and unjudged columns."""

import json

import pytest

from driftbus_lab.run_folder import claim_folder, write_run
from tests.report.runs import plan, report, summary_of
from tests.scoring.cases import record, trace

ODD = {"device": "a", "kind": "deviates", "column": "x", "index": 30, "since_index": 20}
ODD |= {"at": 30.0, "since": 20.0, "text": "x was higher", "size": 1.5}


def written(tmp_path, events, unjudged):
    made = record({name: trace([0] * 40, [0] * 40) for name in "ab"}, events)
    made.unjudged = unjudged
    write_run(folder := claim_folder(tmp_path / "run", "run", False), plan(), made)
    return folder


def page(folder):
    (folder / "report.html").unlink()
    report(folder)
    return (folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("unjudged", "expected"),
    [
        ({}, ["No device stands out"]),
        ({"b": {"x": "young"}}, ["1 of 2 logs is too short to tell", "not judged yet: too few"]),
        ({"a": {"x": "constant"}}, ["Not judged yet (no change in value so far): x on a."]),
    ],
)
def test_a_note_is_on_the_devices_page_and_nothing_unjudged_is_called_fine(
    tmp_path, unjudged, expected
):
    html = page(written(tmp_path, [ODD | {"type": "note"}], unjudged))
    assert all(text in html for text in expected) and "devices to look at" not in html
    assert ("No device stands out" in html) == (not unjudged)
    assert html.count("x was higher") == 1


def test_an_older_folder_does_not_claim_that_its_columns_were_judged(tmp_path):
    summary = summary_of(folder := written(tmp_path, [], {}))
    del summary["unjudged"]
    (folder / "summary.json").write_text(json.dumps(summary))
    assert "No finding on a device is recorded" in page(folder)


def test_a_finding_that_a_cluster_came_to_explain_blames_no_sensor(tmp_path):
    like = {"text": "the device behaves like cluster 2", "cause": "cluster", "like": 2}
    opening = ODD | {"type": "finding", "finding": 1, "state": "open"}
    html = page(written(tmp_path, [opening, ODD | like | {"type": "explained", "finding": 1}], {}))
    assert "behaves like cluster 2" in html and "Check the x sensor" not in html
