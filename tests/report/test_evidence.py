"""The readings around a finding, from the lab's agents to the run folder and the report."""

import json
import re
import shutil

import numpy as np
import pytest

from driftbus_lab.excerpts import Excerpt, with_outlines
from driftbus_lab.report import write_report
from driftbus_lab.report.charts import Scale, line
from driftbus_lab.report.evidence_views import MAX_PLOTTED
from tests.replay.test_command import replay, write
from tests.report.runs import finding, report, rows_of, scored
from tests.scoring.cases import record, trace

pytestmark = pytest.mark.usefixtures("no_pictures")
NASTY = "<img src=x onerror=alert(1)>"


def replayed(folder, *flags):
    """The fuel reads 6 too high from row 700 on."""
    random = np.random.default_rng(0)
    speed = random.uniform(0, 90, 1000)
    rpm = 650 + 12 * speed + random.normal(0, 20, 1000)
    fuel = 1 + speed / 10 + random.normal(0, 0.1, 1000) + 6 * (np.arange(1000) >= 700)
    rows = [[f"{a:.1f}", f"{b:.0f}", f"{c:.2f}g/s"] for a, b, c in np.c_[speed, rpm, fuel]]
    rows[5][0] = ""
    replay(folder / "run", write(folder / "van.csv", rows, f"speed,{NASTY},fuel"), *flags)
    return folder / "run", fuel


@pytest.mark.parametrize(
    "flags",
    [
        "--transport mqtt",
        "--transport memory --target fuel --label-delay 3 --history off --learner numpy",
    ],
)
def test_the_readings_reach_the_folder_and_the_report_is_rebuilt_from_it(tmp_path, flags):
    run, fuel = replayed(tmp_path, *flags.split())
    (kept,) = map(json.loads, (run / "evidence.jsonl").read_text().splitlines())
    assert (kept["device"], kept["column"], len(kept["read"])) == ("van", "fuel", 3)
    assert kept["rows"][0] <= 600 and kept["rows"][-1] >= kept["opened_index"] + 128
    read = [value for value in kept["read"]["fuel"] if value is not None]
    assert set(read) <= {float(f"{value:.2f}") for value in fuel}

    html = (run / "report.html").read_text()
    before, during, _ = re.findall(r"([\d.]+) against ([\d.]+) g/s", html)
    assert abs(float(before[0]) - float(before[1])) < 0.5
    assert float(during[0]) - float(during[1]) == pytest.approx(6, abs=0.7)
    assert re.search(r'<path class="read" d="M[^M"]{500}', html), "the line is unbroken"
    assert NASTY not in html and "&lt;img src=x" in html
    assert re.search(r"<dt>(Imputed values|Values missing or out of range)</dt><dd>1<", html)
    assert ("An alarm is" in html) == ("--target" in flags)
    (run / "report.html").unlink()
    report(run)
    assert (run / "report.html").read_text() == html


def test_a_folder_without_evidence_or_with_a_damaged_line_says_so(tmp_path):
    run, _ = replayed(tmp_path, "--transport", "memory")
    path = run / "evidence.jsonl"
    path.write_text(path.read_text().replace('"rows":[', '"rows":[0,'))
    assert "line 1: " in (said := report(run)) and "one value for each row" in said
    path.unlink()
    assert "note:" not in report(run)
    assert "holds no readings of it" in (run / "report.html").read_text()


async def test_many_findings_are_bounded_and_the_worst_keep_their_plots(tmp_path, page):
    random, count, rows = np.random.default_rng(0), MAX_PLOTTED + 50, np.arange(900)
    made = record({name: trace([0] * 900) for name in "ab"})
    for n in range(count):
        made.events.append(finding(n, "a", "deviates", n, index=500, size=float(n + 1)))
        read = {name: random.normal(size=900) for name in "xyzuvwst"}
        made.evidence.append(Excerpt("a", "deviates", "x", n, 500, rows, read, np.zeros(900)))
    curve = {"first": 0, "last": 39, "values": [0.1, 0.2, 3.0]}
    made.events.append(finding(900, None, "stuck", 20, devices=["a", "b"], curve=curve))
    write_report(tmp_path, scored(made))
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert len(rows_of(tmp_path / "tables/findings.csv")) == count + 2

    await page.goto(shutil.copy(tmp_path / "report.html", tmp_path / "alone.html").as_uri())
    assert "The other 51 are in the table" in await page.inner_text("#findings .lead")
    assert await page.locator(".evidence").count() == MAX_PLOTTED
    assert await page.locator(f"#finding-{count - 1}").count() == 1
    await page.locator("#attention a").first.click()
    shown = await page.inner_text(".evidence:visible")
    assert "It stands for a, b." in shown and "in times its limit" in shown


def test_the_outline_has_a_step_where_the_log_has_it_and_the_range_of_the_other_devices():
    logs = {"a": {"x": 1.0 * (np.arange(556) >= 278)}, "b": {"x": np.arange(101.0)}}
    (one,) = with_outlines([Excerpt("a", "deviates", "x", 278, 400, np.arange(0), {})], logs)
    assert one.outline.low.mean() == one.outline.high.mean() == 0.5
    assert one.outline.peers == (1, 99)


def test_a_line_keeps_a_spike_and_breaks_where_readings_are_missing():
    values = np.zeros(1001)
    values[333], values[600:700] = 9, np.nan
    path = line(np.arange(1001) / 10, values, Scale(0, 9), 10)
    assert " 333 0" in path and path.count("M") == 2 and len(path) < 200
    assert line(np.arange(3.0), np.full(3, np.nan), Scale(0, 1), 10) == ""
