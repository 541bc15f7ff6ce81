"""Tiny image sets and ResNet weights, made on the spot."""

import io
import tarfile

import numpy as np
import torch
from PIL import Image

COLOURS = {"blue": (40, 60, 210), "green": (50, 160, 60), "red": (215, 60, 40)}


def png(colour, size=(8, 8), seed=0):
    noise = np.random.default_rng(seed).normal(0, 12, (size[1], size[0], 3))
    buffer = io.BytesIO()
    Image.fromarray((colour + noise).clip(0, 255).astype(np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def image_files(train=4, test=2):
    """That many images of each class, which only its colour tells from the others."""
    return {
        f"{part}/{name}/{number:03}.png": png(colour, seed=(count, number, *colour))
        for part, count in (("train", train), ("test", test))
        for name, colour in COLOURS.items()
        for number in range(count)
    }


def write_folder(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def write_archive(path, files, links=None):
    compression = "" if path.suffix == ".tar" else path.suffix[1:]
    with tarfile.open(path, f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        for name, target in (links or {}).items():
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE, str(target)
            archive.addfile(member)
    return path


def resnet_tensors(seed=0):
    """Two stages of one bottleneck each, under torchvision's names. It has 32 features."""
    generator = torch.Generator().manual_seed(seed)
    tensors = {"fc.weight": torch.zeros(5, 32), "fc.bias": torch.zeros(5)}

    def add(conv, norm, outputs, inputs, kernel):
        weight = torch.randn(outputs, inputs, kernel, kernel, generator=generator)
        tensors[f"{conv}.weight"] = weight * (2 / weight[0].numel()) ** 0.5
        for name, centre in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            tensors[f"{norm}.{name}"] = centre + 0.1 * torch.randn(outputs, generator=generator)

    add("conv1", "bn1", 8, 3, 7)
    for block, inputs, outputs in (("layer1.0", 8, 16), ("layer2.0", 16, 32)):
        add(f"{block}.conv1", f"{block}.bn1", outputs // 4, inputs, 1)
        add(f"{block}.conv2", f"{block}.bn2", outputs // 4, outputs // 4, 3)
        add(f"{block}.conv3", f"{block}.bn3", outputs, outputs // 4, 1)
        add(f"{block}.downsample.0", f"{block}.downsample.1", outputs, inputs, 1)
    return tensors
