"""A pretrained bottleneck ResNet, from a file or the Hugging Face Hub, in either common layout."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from driftbus_shared.errors import DriftbusError, UserError

_FILE_SUFFIXES = (".safetensors", ".pth", ".pt", ".bin")
_HUB_FILE = "model.safetensors"
_KINDS = {"conv": "convolution", "bn": "normalization", "0": "convolution", "1": "normalization"}


def find_weights(name: str) -> Path:
    """`name` is a file, a folder with model.safetensors, or a model on the Hub."""
    path = Path(name)
    if path.is_dir():
        path /= _HUB_FILE
    if path.is_file():
        return path
    if path.suffix in _FILE_SUFFIXES or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UserError(f"the weights file {path} does not exist")
    from huggingface_hub import errors, hf_hub_download

    try:
        return Path(hf_hub_download(name, _HUB_FILE))
    except Exception as error:  # the Hub's client passes on the errors of its HTTP library
        wrong_name = isinstance(error, errors.RepositoryNotFoundError | errors.HFValidationError)
        cause = str(error).strip().partition("\n")[0]
        raise (UserError if wrong_name else DriftbusError)(
            f"cannot download {_HUB_FILE} of {name}: {cause} --weights also takes a local file"
        ) from None


def load_resnet(path: Path) -> Any:
    """A `transformers.ResNetModel` whose depth and width are those of the file's tensors."""
    tensors = _read(path)
    from transformers import ResNetConfig, ResNetModel

    depths, widths = [], []
    for stage in range(4):
        last = re.compile(rf"encoder\.stages\.{stage}\.layers\.\d+\.layer\.2\.convolution\.weight")
        blocks = [tensor for name, tensor in tensors.items() if last.fullmatch(name)]
        if blocks:
            depths.append(len(blocks))
            widths.append(len(blocks[0]))
    stem = tensors.get("embedder.embedder.convolution.weight")
    if stem is None or not depths:
        raise UserError(f"{path} does not hold a ResNet-50 or another bottleneck ResNet")
    model = ResNetModel(ResNetConfig(embedding_size=len(stem), hidden_sizes=widths, depths=depths))
    for name, expected in model.state_dict().items():
        if name.endswith("num_batches_tracked"):
            tensors[name] = expected
        elif name not in tensors or tensors[name].shape != expected.shape:
            raise UserError(f"{path} is not a plain ResNet: {name} is missing or misshapen")
    if extra := model.load_state_dict(tensors, strict=False).unexpected_keys:
        raise UserError(f"{path} is not a plain ResNet: it also holds {extra[0]}")
    return model.eval()


def _read(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            tensors = load_file(path)
        else:
            with warnings.catch_warnings(action="ignore"):
                tensors = torch.load(path, map_location="cpu", weights_only=True)
        return {
            _rename(name): tensor.float()
            for name, tensor in tensors.items()
            if not name.startswith(("fc.", "classifier."))
        }
    except Exception:  # whatever the parser tripped over, the remedy is the same
        raise UserError(
            f"{path} is damaged, or is neither safetensors nor a plain PyTorch state dict"
        ) from None


def _rename(name: str) -> str:
    """torchvision's and timm's name for a tensor, as transformers spells it."""
    if match := re.fullmatch(r"(conv|bn)1\.(\w+)", name):
        return f"embedder.embedder.{_KINDS[match[1]]}.{match[2]}"
    if match := re.fullmatch(r"layer(\d)\.(\d+)\.(conv|bn|downsample)\.?(\d)\.(\w+)", name):
        stage, block, kind, number, tensor = match.groups()
        if kind == "downsample":
            layer = f"shortcut.{_KINDS.get(number, number)}"
        else:
            layer = f"layer.{int(number) - 1}.{_KINDS[kind]}"
        return f"encoder.stages.{int(stage) - 1}.layers.{block}.{layer}.{tensor}"
    return name.removeprefix("resnet.")
