"""Labelled images for training and testing, from CIFAR-10's batches or from class folders."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from driftbus_lab.shift import archive, cifar
from driftbus_shared.errors import UserError
from driftbus_shared.model import Array

_PARTS = ("train", "test")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")


class Images(NamedTuple):
    """`pixels` is uint8: image, channel, row, column. `labels` index the set's classes."""

    pixels: Array
    labels: Array

    def first(self, count: int | None) -> "Images":
        return Images(self.pixels[:count], self.labels[:count])


@dataclass(frozen=True)
class ImageSet:
    """The classes take turns in both parts, so the first N images are a balanced subset."""

    classes: tuple[str, ...]
    train: Images
    test: Images
    skipped: list[str]
    resized: int


def load_images(source: Path, size: int = 32) -> ImageSet:
    """Read a folder or a tar archive. Images of another size are scaled and cropped to `size`."""
    found: dict[str, list[tuple[str, str, Array]]] = {part: [] for part in _PARTS}
    skipped, batches, resized = [], set(), 0
    for name, content in archive.files(source, _wanted):
        if cifar.BATCH_NAME.fullmatch(name.name):
            if content is None:
                raise UserError(f"{source}: cannot read {name}")
            if name.stem in batches:
                raise UserError(f"{source} holds {name.stem} twice. Name one copy of CIFAR-10")
            batches.add(name.stem)
            part = "test" if name.stem == "test_batch" else "train"
            for row, (pixels, label) in enumerate(
                zip(*cifar.read_batch(name.name, content), strict=True)
            ):
                if size != 32:
                    pixels = _fit(Image.fromarray(pixels.transpose(1, 2, 0)), size)
                    resized += 1
                found[part].append((cifar.CLASSES[label], f"{name.stem}/{row:06}", pixels))
        elif (image := _decode(content)) is None:
            skipped.append(str(name))
        else:
            resized += image.size != (size, size)
            found[name.parts[-3]].append((name.parts[-2], name.name, _fit(image, size)))
    for part in _PARTS:
        if not found[part]:
            unreadable = f" ({len(skipped)} files were unreadable)" if skipped else ""
            raise UserError(
                f"{source} has no {part} images{unreadable}. Expected train/<class>/ and "
                "test/<class>/ folders, or CIFAR-10's batch files"
            )
    classes = tuple(sorted({label for label, _, _ in found["train"]}))
    if len(classes) < 2:
        raise UserError(f"{source} has only the class {classes[0]!r}; at least two are needed")
    if stray := {label for label, _, _ in found["test"]} - set(classes):
        raise UserError(f"{source}: the test class {min(stray)!r} has no training images")
    train, test = (_interleave(found[part], classes) for part in _PARTS)
    return ImageSet(classes, train, test, sorted(skipped), resized)


def _wanted(name: PurePosixPath) -> bool:
    if any(part.startswith(".") or part == "__MACOSX" for part in name.parts[-4:]):
        return False
    in_class_folder = len(name.parts) >= 3 and name.parts[-3] in _PARTS
    return in_class_folder or bool(cifar.BATCH_NAME.fullmatch(name.name))


def _decode(content: bytes | None) -> Image.Image | None:
    if content is None:
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            image: Image.Image = Image.open(io.BytesIO(content), formats=_FORMATS)
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # `convert` would clip 16 bits to white
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return image.convert("RGB")
    except Exception:  # Pillow's decoders have no common error type
        return None


def _fit(image: Image.Image, size: int) -> Array:
    if image.size != (size, size):
        image = ImageOps.fit(image, (size, size))
    return np.asarray(image).transpose(2, 0, 1)


def _interleave(found: list[tuple[str, str, Array]], classes: tuple[str, ...]) -> Images:
    """Order by rank within the class, whatever order the archive or the file system had."""
    found.sort(key=lambda image: image[:2])
    number = {label: index for index, label in enumerate(classes)}
    labels = np.array([number[label] for label, _, _ in found], np.int64)
    rank = np.arange(len(labels)) - np.searchsorted(labels, labels)
    order = np.argsort(rank, kind="stable")
    return Images(np.stack([found[index][2] for index in order]), labels[order])
