"""`report.html`, with its plots and tables also as files of their own. This is its outline."""

from pathlib import Path

from matplotlib.figure import Figure

from driftbus_lab.report import (
    accuracy,
    canvas,
    errors,
    grids,
    measures,
    membership,
    moves,
    timeline,
)
from driftbus_lab.report.axis import Axis
from driftbus_lab.report.device_views import device_views
from driftbus_lab.report.evidence_views import evidence_views
from driftbus_lab.report.findings import finding_spans, findings_table
from driftbus_lab.report.history import snapshots
from driftbus_lab.report.lanes import fleet_lanes
from driftbus_lab.report.overview import SHOWN, overview
from driftbus_lab.report.page import MAX_ROWS, Plot, Section, write_page
from driftbus_lab.report.table import Table
from driftbus_lab.run_folder.run import Run


def write_report(folder: Path, run: Run) -> None:
    summary, axis = overview(run), Axis.of(run)
    devices = measures.devices(run, summary.concerns)
    with canvas.styled():
        sections = _sections(run, devices)
    spans, names = finding_spans(run), [row[0] for row in devices.rows[:MAX_ROWS]]
    viewed, affected = {None, *names}, {name for span in spans for name in span.view.devices}
    in_lanes = [name for name in names if axis.times or name in affected]
    evidence = evidence_views(run, [span for span in spans if span.device in viewed])
    views = device_views(run, names, summary.concerns, evidence)
    write_page(
        folder,
        sections,
        run.config,
        title=run.title,
        facts=measures.facts(run) | ({"Times": axis.title} if axis.times else {}),
        headlines=measures.headlines(run),
        glossary=measures.glossary(run),
        evidence=evidence,
        unplotted=len(spans) - len(evidence),
        lanes=fleet_lanes(axis, in_lanes[: canvas.MAX_DEVICES], spans),
        lanes_left_out=len(in_lanes[canvas.MAX_DEVICES :]),
        overview=summary,
        shown=SHOWN,
        task=run.scores.task,
        measure=errors.measure(run),
        devices={view.name: view for view in views},
    )


def _plot(name: str, figure: Figure | None, caption: str, *data: Table) -> Plot:
    return Plot(name, caption, canvas.png(figure) if figure else None, data)


def _grid(run: Run, name: str, title: str, grid: grids.Grid | None, caption: str) -> Plot:
    data = grids.grid_table(run, grid, name, title)
    return _plot(name, grids.grid_plot(run, grid, title), caption, data)


def _sections(run: Run, devices: Table) -> list[Section]:
    history = snapshots(run)
    grid = grids.progression(run, history)
    predictions: list[Plot | Table] = [
        _plot(
            "error",
            errors.error_plot(run),
            "Each prediction was made before its label was seen. Devices whose data has ended "
            "drop out, so the right end may rest on few of them.",
            *errors.error_tables(run),
        ),
        _plot(
            "device-error",
            errors.device_error_plot(run),
            "The cells that stand out most are the worst. Grey ones had no labelled samples.",
            *errors.device_error_tables(run),
        ),
    ]
    clusters: list[Plot | Table] = [
        _plot(
            "device-clusters",
            timeline.timeline_plot(run),
            "A bar's number and colour give the cluster. "
            "The table below says why the device moved.",
            timeline.stay_table(run),
        ),
        moves.story_table(run),
        moves.moves_table(run),
        measures.clusters(run),
    ]
    models: list[Plot | Table] = [
        _plot(
            "cluster-accuracy",
            accuracy.accuracy_plot(run, history),
            "Every version is tested on unseen data of every concept. A score that worsens, or a "
            "marker that changes shape, is a sign of poisoning.",
        ),
        membership.membership(run, history, full=False),
        membership.membership(run, history, full=True),
        membership.versions(run),
    ]
    concepts = [
        _grid(
            run,
            "concept-clusters",
            "Concepts and clusters, summarised",
            grid and grids.summarised(grid),
            "The colour is the true concept and the number is the cluster; a dash is none. In a "
            "right clustering each colour has one number of its own.",
        ),
        _grid(
            run,
            "concept-progression",
            "Concept progression",
            grid,
            "The same at every aggregation by which some device had drifted or moved.",
        ),
    ]
    verdict = run.comparison.verdict if run.comparison else ""
    no_clusters = "" if run.scores.by_cluster else "No cluster was founded in this run."
    of_devices = [Section("Findings", [findings_table(run)]), Section("Devices", [devices])]
    if run.scores.task is None:  # The other sections are empty, and clear an earlier run's files.
        no_clusters = ""
    return [
        *of_devices,
        Section("Comparison", [measures.comparison(run)], verdict),
        Section("Predictions", predictions),
        Section("Detection", [measures.detector(run), measures.adaptation(run)]),
        Section("Clusters", clusters, no_clusters),
        Section("Models", models),
        Section("Concepts", concepts),
    ]
