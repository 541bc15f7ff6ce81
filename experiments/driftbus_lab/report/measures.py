"""The scores of a run, as headline figures and tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from driftbus_lab.report.findings import finding_spans
from driftbus_lab.report.page import Headline, flatten
from driftbus_lab.report.ranking import Concern, device_errors, large_errors, last_cluster
from driftbus_lab.report.table import AMOUNT, COUNT, RATE, SAMPLES, SHARE, Column, Table, show
from driftbus_lab.run_folder.run import Run
from driftbus_lab.scoring.comparison import Contender
from driftbus_lab.scoring.detection import alarms_of
from driftbus_lab.scoring.prediction import Quality, quality
from driftbus_shared.finding_events import pair
from driftbus_shared.sentences import printable

_REASONS = 3
_OUTCOMES = (Column("tp", "TP", COUNT), Column("fp", "FP", COUNT), Column("fn", "FN", COUNT))
_RATES = (
    Column("precision", "Precision", RATE),
    Column("recall", "Recall", RATE),
    Column("f1", "F1", RATE),
    Column("delay", "Delay (samples)", SAMPLES),
)


def facts(run: Run) -> dict[str, str]:
    settings = dict(flatten(run.config))
    scores, policy = run.scores, settings.get("spec.policy.name")
    policy = policy if scores.task else None
    counts = run.config.get("encoding", {})
    unread = counts.get("missing", 0) + counts.get("out_of_range", 0)
    known = {
        "Task": scores.task or "monitoring only",
        "Target": settings.get("spec.data.target") or None,
        "Policy": policy,
        "Detector": settings.get("spec.policy.retrain.detector") if policy == "retrain" else None,
        "Transport": settings.get("transport"),
        "Seed": settings.get("seed"),
        "Devices": f"{len(run.record.traces):,}",
        "Rows": f"{scores.rows:,}",
        "Unlabelled": f"{scores.rows - scores.labelled:,}"
        if scores.task and scores.rows > scores.labelled
        else None,
        "Imputed values" if scores.task else "Values missing or out of range": f"{unread:,}"
        if unread
        else None,
        "Rejected": f"{run.rejected:,}" if run.rejected else None,
    }
    return {name: value for name, value in known.items() if value is not None}


def headlines(run: Run) -> list[Headline]:
    scores, tiles = run.scores, _learning_headlines(run) if run.scores.task else []
    if not scores.task:
        is_open = Counter(view.is_open for view in pair(run.record.events))
        over = f"{is_open[False]:,} already over"
        tiles.append(Headline("Open findings", f"{is_open[True]:,}", over))
    if scores.bytes_up or scores.bytes_down:
        received = f"Received {_size(scores.bytes_down)}"
        tiles.append(Headline("Sent by devices", _size(scores.bytes_up), received))
    return tiles


def _learning_headlines(run: Run) -> list[Headline]:
    scores = run.scores
    main, second = _quality_columns(run)
    short = second.heading.removesuffix(" accuracy")
    beside = f"{short} {show(getattr(scores, second.key), second.form)}"
    tiles = [Headline(main.heading, show(scores.score, main.form), beside)]
    if found := scores.detection:
        tiles += [
            Headline(
                "Drifts found", f"{found.tp} of {found.tp + found.fn}", f"False alarms {found.fp}"
            ),
            Headline("Mean delay", show(found.delay, SAMPLES), "In samples"),
            Headline(
                "Poisoning",
                show(scores.poisoning, SHARE),
                f"Participation {show(scores.participation, '.1%')}",
            ),
        ]
    elif scores.participation is not None:
        rate = f"One per {scores.rows / scores.alarms:,.0f} samples" if scores.alarms else ""
        tiles += [
            Headline("Alarms", show(scores.alarms, COUNT), rate),
            Headline(
                "Participation",
                show(scores.participation, ".1%"),
                "Of labelled samples were shared",
            ),
        ]
    fit = "One per concept" if scores.one_cluster_per_concept else "Not one per concept"
    fit = fit if run.truth else f"Ever founded {len(scores.by_cluster)}"
    tiles.append(Headline("Live clusters", str(scores.clusters), fit))
    return tiles


def glossary(run: Run) -> list[str]:
    """The words of the headline figures that are Driftbus's own."""
    if run.scores.task is None:
        return []
    poisoning = "Poisoning is the share of those that were of another concept than their cluster."
    return [
        "An alarm is a device's sign that its predictions have got worse, after which it looks for "
        "a better cluster: a group of devices that share a model. It calls for no action.",
        "Participation is the share of labelled samples whose training reached a cluster's model.",
        *[poisoning] * bool(run.scores.detection),
    ]


def headline_text(run: Run) -> str:
    lines = (f"{tile.label:<16}{tile.value:>10}   {tile.detail}" for tile in headlines(run))
    return "\n".join(map(str.rstrip, lines))


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e6 else f"{count / 1e3:,.1f} kB"


def _quality_columns(run: Run) -> tuple[Column, Column]:
    if run.scores.task == "regression":
        unit = f" ({printable(run.wording.unit)})" * bool(run.wording.unit)
        return Column("mae", f"MAE{unit}", AMOUNT), Column("rmse", f"RMSE{unit}", AMOUNT)
    balanced = Column("balanced_accuracy", "Balanced accuracy", SHARE)
    return Column("accuracy", "Accuracy", SHARE), balanced


def _quality_cells(run: Run, figures: Quality) -> list[Any]:
    return [getattr(figures, column.key) for column in _quality_columns(run)]


def comparison(run: Run) -> Table:
    ranked = run.comparison.ranked if run.comparison else []
    own = run.policy

    def what(one: Contender) -> str:
        if one.clusters is None:
            return one.note
        return f"{'Driftbus as it ran' if one.name == own else 'Driftbus'}: {one.note}"

    return Table(
        "comparison",
        "Ranking",
        f"The row {own} is Driftbus as it ran, and the rest of the report is of that run. "
        "Every method predicted the same rows, each before it saw the label.",
        [
            Column("rank", "Rank", COUNT),
            Column("method", "Method"),
            *_quality_columns(run),
            Column("clusters", "Clusters", COUNT),
            Column("alarms", "Alarms", COUNT),
            Column("note", "What it is"),
        ],
        [
            [rank, c.name, *_quality_cells(run, c.quality), c.clusters, c.alarms, what(c)]
            for rank, c in enumerate(ranked, 1)
        ],
    )


def devices(run: Run, concerns: Sequence[Concern]) -> Table:
    alarms, found = alarms_of(run.record.events), run.scores.detection
    detected = (*_OUTCOMES, _RATES[-1]) if found else ()
    why = defaultdict(list)
    for concern in concerns:
        why[concern.device].append(concern.text)
    urgent = [name for name in why if name]
    for name, error in large_errors(run).items():
        why[name].append(f"Its predictions are {error}.")
    states = Counter((n, s.view.is_open) for s in finding_spans(run) for n in s.view.devices)
    notes = Counter(e["device"] for e in run.record.events if e["type"] == "note")
    past = sorted(run.record.traces, key=lambda name: -states[name, False])
    rows = []
    for name in dict.fromkeys([*urgent, *device_errors(run), *past]):
        trace = run.record.traces[name]
        figures = quality([trace], run.scores.task)
        row = [name, figures.rows, figures.labelled, *_quality_cells(run, figures)]
        row += [last_cluster(trace), len(alarms.get(name, ()))]
        row += [getattr(found and found.devices[name], c.key) for c in detected]
        text = " ".join(why[name][:_REASONS]) + " And more." * (len(why[name]) > _REASONS)
        rows.append([*row, states[name, True], states[name, False], notes[name], text])
    columns = [
        Column("device", "Device"),
        Column("rows", "Rows", COUNT),
        Column("labelled", "Labelled", COUNT),
        *_quality_columns(run),
        Column("cluster", "Last cluster", "d"),
        Column("alarms", "Alarms", COUNT),
        *detected,
        Column("open_findings", "Open findings", COUNT),
        Column("past_findings", "Past findings", COUNT),
        Column("notes", "Notes", COUNT),
        Column("attention", "What stands out"),
    ]
    note = "Those to look at come first, and then the largest errors. A name opens its device."
    if run.scores.task is None:
        note = "Those to look at come first. A name opens its device."
        columns, rows = [*columns[:2], *columns[-4:]], [[*row[:2], *row[-4:]] for row in rows]
    return Table("devices", "Each device", note, columns, rows)


def detector(run: Run) -> Table:
    found, costs = run.scores.detection, run.scores.costs
    columns = [*_OUTCOMES, *(column._replace(spread=True) for column in _RATES)]
    note = "TP, FP and FN are totals. The rest is mean ± standard deviation across devices."
    rows = []
    if found:
        rows = [[getattr(found.across_devices if c.spread else found, c.key) for c in columns]]
        if found.window is not None:
            note += f" An alarm is a hit only within {found.window:,} samples of its drift."
        if costs:
            columns.append(Column("detect_ms", "Time to compute (ms)", ".4f", spread=True))
            rows[0].append(costs.detect_ms)
    return Table("detector", "Detector", note, columns, rows)


def adaptation(run: Run) -> Table:
    costs = run.scores.costs
    return Table(
        "adaptation",
        "Adaptation",
        "Per call, as mean ± standard deviation across devices.",
        [
            Column("adapt_ms", "Time to retrain (ms)", ".2f", spread=True),
            Column("memory", "Adaptor memory (samples)", SAMPLES, spread=True),
            Column("select_ms", "Time to select a cluster (ms)", ".2f", spread=True),
        ],
        [[costs.adapt_ms, costs.memory, costs.select_ms]] if costs else [],
    )


def clusters(run: Run) -> Table:
    fates = {
        event["cluster"]: f"merged into {event['into']}" if "into" in event else "pruned"
        for event in run.record.events
        if event["type"] in ("merged", "pruned")
    }
    columns = [
        Column("cluster", "Cluster", "d"),
        Column("state", "At the end"),
        Column("versions", "Aggregations", COUNT),
        Column("samples", "Samples", COUNT),
        Column("concept", "Majority concept"),
        Column("poisoning", "Poisoning", SHARE),
    ][: None if run.truth else 4]
    rows = [
        [
            number,
            "live" if c.live else fates.get(number),
            c.versions,
            c.samples,
            c.concept,
            c.poisoning,
        ]
        for number, c in run.scores.by_cluster.items()
    ]
    return Table("clusters", "Each cluster", "", columns, [row[: len(columns)] for row in rows])
