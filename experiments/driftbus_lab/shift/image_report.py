"""The report of `shift images`: figure 3 and tables 1 to 4."""

from collections.abc import Mapping
from dataclasses import asdict

from driftbus_lab.report.page import Plot, Section
from driftbus_lab.report.table import RATE, Column, Table
from driftbus_lab.shift import plots
from driftbus_lab.shift.image_set import ImageSet
from driftbus_lab.shift.images import COMPONENTS, FEW_CLIENTS, ImageBenchmark, ImageResults, Variant
from driftbus_lab.shift.outcome import Outcome
from driftbus_lab.shift.training import NON_IID
from driftbus_lab.shift.transforms import TRANSFORMS

_NAMES = tuple(transform.name for transform in TRANSFORMS)
_SHOWN = 4
_LEAD = (
    'The percentage after a model is the share of clients whose images have the "Train" transform. '
    "The centralized model has the same such images as the non-IID one. Each column is a transform "
    "of the test images."
)


def image_report(
    benchmark: ImageBenchmark, data: ImageSet, results: ImageResults, sources: Mapping[str, object]
) -> Outcome:
    """`sources` names the data and the weights, as the user gave them."""
    settings, hardware = benchmark.settings, benchmark.hardware
    shifts = list(zip(_NAMES, results.js_distance, results.variance, strict=True))
    distances = Table(
        "table-1",
        "Table 1. How far each transform moves the images",
        "The JS distance compares the features of the test images before and after a transform. "
        f"Two untransformed samples of this size are {results.js_floor:.3f} apart by chance. "
        "C m is the share of pixel variance in the first m principal components, over all "
        f"{len(data.train.labels):,} training images.",
        [
            Column("transform", "Transform"),
            Column("js_distance", "JS distance", RATE),
            *(Column(f"c{m}", f"C {m}", RATE) for m in COMPONENTS),
        ],
        [(name, distance, *variance) for name, distance, variance in shifts],
    )
    examples = Plot(
        "figure-3",
        "The three aggressive sets jitter an image alike, and differ by the blur or the noise.",
        plots.transformed(data.test.pixels[:_SHOWN], settings.seed),
    )

    def table(number: int, title: str, variants: list[Variant], shown: slice) -> Table:
        columns = [Column(name.lower().replace(" & ", "_"), name, ".1%") for name in _NAMES[shown]]
        rows = [(variant.label, *results.accuracy[variant][shown]) for variant in variants]
        title = f"Table {number}. {title}"
        return Table(f"table-{number}", title, "", [Column("model", "Model"), *columns], rows)

    every = [variant for variant in results.accuracy if variant.per_round != FEW_CLIENTS]
    few = [variant for variant in results.accuracy if variant.per_round == FEW_CLIENTS]
    skewed = [variant for variant in few if variant.model == NON_IID]
    accuracy = [
        table(2, "Accuracy, all clients in every round", every, slice(None)),
        table(3, "Accuracy, two clients a round", few, slice(2)),
        table(4, "Accuracy under shift, two clients a round", skewed, slice(2, None)),
    ]
    return Outcome(
        benchmark="images",
        title="Concept shift: transformed images",
        facts={
            "Classes": f"{len(data.classes):,}",
            "Training images": f"{results.train_images:,} of {len(data.train.labels):,}",
            "Test images": f"{results.test_images:,} of {len(data.test.labels):,}",
            "Files skipped": f"{len(data.skipped):,}",
            "Weights": str(sources["weights"]),
            "Precision": hardware.precision,
            "Cache entries reused": f"{benchmark.cache.counts['reused']:,}",
        },
        sections=[
            Section("Transforms", [examples, distances]),
            Section("Accuracy", accuracy, _LEAD),
        ],
        config={
            **sources,
            "weights_sha256": benchmark.backbone.sha256,
            **asdict(settings),
            "hardware": hardware.name,
            "precision": hardware.precision,
        },
        results={
            "classes": data.classes,
            "train_images": results.train_images,
            "test_images": results.test_images,
            "skipped": data.skipped,
            "resized": data.resized,
            "cache": dict(benchmark.cache.counts),
            "js_floor": results.js_floor,
            "transforms": {
                name: {"js_distance": js, "variance": dict(zip(COMPONENTS, shares, strict=True))}
                for name, js, shares in shifts
            },
            "accuracy": [
                {**variant._asdict(), "by_transform": dict(zip(_NAMES, values, strict=True))}
                for variant, values in results.accuracy.items()
            ],
        },
        timings=benchmark.stages.timings,
    )
