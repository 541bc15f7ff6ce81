"""`driftbus-lab shift`: the concept-shift benchmark."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from driftbus_lab.cli._common import out_option, overwrite_option, seed_option
from driftbus_shared.errors import missing_extra


def _between(least: int, most: int) -> Callable[[str], tuple[int, ...]]:
    """Whole numbers, separated by commas."""

    def counts(value: str) -> tuple[int, ...]:
        return tuple(sorted(set(map(click.IntRange(least, most), value.split(",")))))

    return counts


class Benchmarks(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        """Whichever package is missing, one extra brings all that these commands need."""
        try:
            return super().invoke(ctx)
        except ModuleNotFoundError as error:
            raise missing_extra(error, "shift") from None


@click.group("shift", cls=Benchmarks, context_settings={"show_default": True})
def command() -> None:
    """Compare frozen federated and centralized models after the concept shifts."""


@command.command()
@click.option(
    "--samples", type=_between(30, 100_000), default="30,100,200", help="Sizes of the training set."
)
@click.option(
    "--noisy-features", type=_between(0, 100), default="0,2,5", help="How many useless features."
)
@click.option("--test-samples", type=click.IntRange(100, 5_000_000), default=200_000)
@click.option("--repeats", type=click.IntRange(1, 1000), default=5)
@seed_option
@out_option
@overwrite_option
def tabular(out: Path | None, overwrite: bool, **choices: Any) -> None:
    """Rotate a linear class boundary from 0° to 90° under trained models."""
    from rich.console import Console

    from driftbus_lab.run_folder import claim_folder
    from driftbus_lab.shift.stages import Stages
    from driftbus_lab.shift.tabular import TabularSettings, run_tabular
    from driftbus_lab.shift.tabular_report import tabular_report

    folder = claim_folder(out, "shift-tabular", overwrite)
    settings, stages = TabularSettings(**choices), Stages(Console(stderr=True))
    results = run_tabular(settings, stages)
    tabular_report(settings, results, stages.timings).publish(folder)


@command.command()
@click.argument("data", type=click.Path(path_type=Path), required=False)
@click.option(
    "--weights",
    default="microsoft/resnet-50",
    metavar="NAME|FILE",
    help="A ResNet on the Hugging Face Hub, or a local .safetensors or .pth file.",
)
@click.option(
    "--subset",
    type=click.IntRange(30),
    metavar="N",
    help="Train on N images, and test on the same share of the test set. Default: all.",
)
@click.option(
    "--size", type=click.IntRange(8, 224), default=32, help="Side at which images are transformed."
)
@click.option("--epochs", type=click.IntRange(1), default=40, help="Of a centralized model.")
@click.option("--rounds", type=click.IntRange(1), default=20, help="Of a federated model.")
@click.option(
    "--precision",
    type=click.Choice(["auto", "bfloat16", "float32"]),
    default="auto",
    help="auto is bfloat16 where the hardware has it.",
)
@click.option(
    "--cache",
    "cache_folder",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="For features, results and the download. Default: ~/.cache/driftbus/shift.",
)
@seed_option
@out_option
@overwrite_option
def images(
    data: Path | None,
    weights: str,
    size: int,
    precision: str,
    cache_folder: Path | None,
    out: Path | None,
    overwrite: bool,
    **choices: Any,
) -> None:
    """Test classifiers on a frozen ResNet-50 with ever more altered images.

    DATA is a folder or a tar archive, of CIFAR-10's batch files or of train/<class>/ and
    test/<class>/ images. Without it, CIFAR-10 is downloaded (170 MB). A stopped run resumes when
    it is started again.
    """
    from rich.console import Console

    from driftbus_lab.run_folder import claim_folder
    from driftbus_lab.shift import cifar
    from driftbus_lab.shift.backbone import Backbone
    from driftbus_lab.shift.cache import Cache, default_folder
    from driftbus_lab.shift.hardware import choose_hardware
    from driftbus_lab.shift.image_report import image_report
    from driftbus_lab.shift.image_set import load_images
    from driftbus_lab.shift.images import ImageBenchmark, ImageSettings
    from driftbus_lab.shift.resnet_weights import find_weights
    from driftbus_lab.shift.stages import Stages

    folder = claim_folder(out, "shift-images", overwrite)
    cache_folder = cache_folder or default_folder()
    cache, stages = Cache(cache_folder), Stages(Console(stderr=True))
    with stages.stage("Images"):
        image_set = load_images(data or cifar.download(cache_folder), size)
    if skipped := image_set.skipped:
        stages.say(f"warning: unreadable files skipped: {len(skipped)}, first {skipped[0]!r}")
    if image_set.resized:
        stages.say(f"note: images scaled to {size} × {size} (see --size): {image_set.resized}")
    hardware = choose_hardware(precision)
    stages.say(f"Computing in {hardware.precision} on {hardware.name}")
    with stages.stage("Weights"):
        backbone = Backbone(find_weights(weights), hardware, cache)
    benchmark = ImageBenchmark(ImageSettings(**choices), backbone, hardware, cache, stages)
    results = benchmark.run(image_set)
    stages.say("Cache entries: " + ", ".join(f"{n} {what}" for what, n in cache.counts.items()))
    sources = {"data": str(data or cifar.URL), "weights": weights, "size": size}
    image_report(benchmark, image_set, results, sources).publish(folder)
