import dataclasses
import shutil
from itertools import pairwise

import numpy as np
import pytest

from driftbus_lab.report import (
    accuracy,
    canvas,
    errors,
    grids,
    membership,
    moves,
    timeline,
    write_report,
)
from driftbus_lab.report.history import snapshots
from driftbus_lab.run_folder import write_run
from driftbus_lab.scoring import score
from driftbus_lab.scoring.comparison import Comparison, Contender
from driftbus_lab.scoring.costs import DeviceCosts
from driftbus_lab.scoring.versions import VersionScore
from driftbus_shared.palette import COLOURS
from tests.report.runs import drifting, plan, rows_of, scored
from tests.scoring.cases import aggregation, record, trace, truth_of

VERSIONS = [
    *(VersionScore(1, n, {"A": 0.9 + n / 100, "B": 0.1}) for n in range(3)),
    VersionScore(2, 0, {"A": 0.2, "B": 0.8}),
    VersionScore(1, 3, {"A": 0.4, "B": 0.6}),
]
NASTY = r"=<img src=x onerror=alert(1)> $\frac{ $ 温度"


@pytest.fixture
def run():
    return scored(*drifting(), versions=VERSIONS)


def test_membership_shows_the_missed_drift(run):
    history = snapshots(run)
    full = membership.membership(run, history, full=True).rows
    assert full == [
        [1, 0, 9, "A (2)", 20, 0, 0.9, "A"],
        [1, 1, 14, "A (2)", 10, 0, 0.91, "A"],
        [1, 2, 19, "A (2)", 10, 0, 0.92, "A"],
        [1, 3, 34, "B (1)", 15, 5, 0.6, "B"],
        [2, 0, 29, "B (1)", 6, 0, 0.8, "B"],
    ]
    assert membership.membership(run, history, full=False).rows == [full[0], full[3], full[4]]
    assert [s.version for s in membership.summarise(history[:3])] == [0, 2]


def test_moves_say_why(run):
    assert moves.moves_table(run).rows == [
        [23, "a", "raised an alarm (hit, delay 3)", 1, "novel", "statistic 13.25"],
        [29, "a", "founded", 2, "new", ""],
    ]
    assert timeline.stay_table(run).rows == [
        ["a", 0, 23, 1],
        ["a", 24, 29, None],
        ["a", 30, 39, 2],
        ["b", 0, 39, 1],
    ]


def test_the_progression_grid_drops_columns_without_news(run):
    grid = grids.progression(run, snapshots(run))
    assert grid.at.tolist() == [9, 29, 34]
    assert grid.concept.tolist() == [[0, 1, 1], [0, 0, 1]]
    assert grid.cluster.tolist() == [[1, -1, 2], [1, 1, 1]]


def test_the_summarised_grid_lets_no_device_drift_twice_between_columns():
    truth = truth_of(a="ABBBAAAB", b="AABBBAAA", c="AAABBBAA")
    run = scored(record({name: trace([0] * 8) for name in "abc"}), truth)
    grid = grids.progression(run, [])
    assert grid.at.tolist() == list(range(8))
    assert grids.summarised(grid).at.tolist() == [0, 3, 6, 7]


def test_a_gradual_drift_is_one_change_in_the_grid():
    truth = dataclasses.replace(truth_of(a="AABABABB"), drifts={"a": [2]})
    events = [aggregation(1, n, ("a", n, n, 1)) for n in range(8)]
    run = scored(record({"a": trace([0] * 8, cluster=1)}, events, [1]), truth)
    assert grids.progression(run, snapshots(run)).at.tolist() == [0, 2]


def test_an_empty_cluster_is_level_and_dotted():
    run = scored(record({"a": trace([0] * 100, cluster=[1] * 20 + [2] * 60 + [1] * 20)}))
    at, line, inside = accuracy.score_line(run, 1, np.array([19, 99]), np.array([0.5, 0.9]), 99)
    assert (inside == ((at < 20) | (at >= 80))).all()
    assert np.ptp(line[~inside]) == 0
    assert (line[0], line[-1]) == (0.5, 0.9)


def test_markers_show_the_best_concept(run):
    with canvas.styled():
        (axes,) = accuracy.accuracy_plot(run, snapshots(run)).axes
    on_a, on_b, second = axes.collections
    assert on_a.get_offsets().tolist() == [[9, 0.9], [14, 0.91], [19, 0.92]]
    assert on_b.get_offsets().tolist() == [[34, 0.6]]
    shapes = [markers.get_paths()[0].vertices.tolist() for markers in axes.collections]
    assert shapes[0] != shapes[1] == shapes[2]
    assert {line.get_color() for line in axes.lines} == set(COLOURS[:2])
    assert second.get_offsets().tolist() == [[29, 0.8]]


def test_a_diverged_contender_does_not_flatten_the_error_plot():
    traces = {n: {"a": trace([0] * 30, [p] * 30)} for n, p in {"x": 1, "y": 2, "z": 1e12}.items()}
    contenders = [Contender.of(name, own, "regression") for name, own in traces.items()]
    comparison = Comparison(contenders=contenders, verdict="")
    with canvas.styled():
        made = errors.error_plot(
            scored(record(traces["x"]), None, "regression", comparison=comparison)
        )
    assert 2 < made.axes[1].get_ylim()[1] < 4


def test_sixty_devices_keep_their_names_apart():
    traces = {f"a-rather-long-name-of-a-truck-{n}": trace([0] * 50, cluster=n) for n in range(60)}
    with canvas.styled():
        made = timeline.timeline_plot(scored(record(traces)))
        made.draw_without_rendering()
    names = made.axes[0].get_yticklabels()
    boxes = [name.get_window_extent() for name in names]
    assert len({name.get_text() for name in names}) == 60
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))
    assert min(box.x0 for box in boxes) >= 0


@pytest.mark.filterwarnings(
    "error", "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
@pytest.mark.parametrize(
    ("traces", "concepts", "classes"),
    [
        ({}, None, ()),
        ({"a": trace([])}, {"a": ""}, ()),
        ({"a": trace([np.nan])}, None, ("no", "yes")),
        ({"a": trace([0]), "b": trace([])}, {"a": "A", "b": ""}, ()),
    ],
)
def test_tiny_runs_get_a_report(tmp_path, traces, concepts, classes):
    truth = concepts and truth_of(**concepts)
    write_run(tmp_path, plan(classes), record(traces), truth)
    assert "No cluster was founded" in (tmp_path / "report.html").read_text()


@pytest.fixture(scope="module")
def full(tmp_path_factory):
    """Every part of the report, with awkward text wherever a user can put some."""
    made, truth = drifting()
    made.events[3]["reason"]["test"] = NASTY
    truth = dataclasses.replace(truth, concepts=[NASTY, "_B"])
    contenders = [
        Contender.of(NASTY, {"a": trace([0] * 40, [1] * 40)}, "binary", note=NASTY),
        Contender.of("guarded", made.traces, "binary", clusters=2, alarms=1),
    ]
    run = dataclasses.replace(
        scored(made, truth),
        title=NASTY,
        scores=score(made, "binary", truth, costs={"a": DeviceCosts(detect_ms=0.5, memory=25)}),
        versions=[v._replace(scores={NASTY: v.scores["A"], "_B": v.scores["B"]}) for v in VERSIONS],
        comparison=Comparison(contenders=contenders, verdict=NASTY),
        config={"spec": {"data": {"target": NASTY}}},
    )
    folder = tmp_path_factory.mktemp("full")
    write_report(folder, run)
    return folder


def test_every_plot_and_table_is_also_a_file(full):
    both = {"error", "device-error", "device-clusters", "concept-clusters", "concept-progression"}
    plots = {path.stem: path.read_bytes()[:4] for path in (full / "plots").iterdir()}
    assert plots == dict.fromkeys({*both, "cluster-accuracy"}, b"\x89PNG")
    tables = {path.stem: rows_of(path) for path in (full / "tables").iterdir()}
    assert tables.keys() - both == {
        *("comparison", "devices", "detector", "adaptation", "moves", "clusters"),
        *("membership", "membership-summary", "versions", "story"),
    }
    detector = dict(zip(*tables["detector"], strict=True))
    assert [detector[key] for key in ("tp", "fn", "recall_mean", "delay_mean")] == [
        "1",
        "1",
        "0.5",
        "3.0",
    ]
    assert [row[1] for row in tables["comparison"][1:]] == ["guarded", f"'{NASTY}"]
    assert not [c for rows in tables.values() for row in rows for c in row if c.startswith("=")]


async def test_the_page_in_a_browser(full, tmp_path, page):
    await page.goto(shutil.copy(full / "report.html", tmp_path / "alone.html").as_uri())
    assert await page.inner_text("h1") == await page.inner_text(".lead") == NASTY
    assert await page.evaluate("[...document.images].map(i => i.naturalWidth > 1000)") == [True] * 6
    assert "1 of 2" in await page.inner_text(".tiles")
    assert not await page.is_visible("#table-membership")
    await page.click("text=Membership, in full")
    assert await page.locator("#table-membership tbody tr:visible").count() == 5


def test_the_heat_maps_worst_cell_is_furthest_from_the_background():
    """So it is also on a dark page, which inverts the picture."""
    traces = {name: trace([0] * 60, [error] * 60) for name, error in (("a", 0.1), ("b", 5))}
    with canvas.styled():
        mesh = errors.device_error_plot(scored(record(traces), None, "regression")).axes[0]
    slight, worst = (np.mean(mesh.collections[0].to_rgba(error)[:3]) for error in (0.1, 5))
    assert slight > 0.9 and worst < 0.3
