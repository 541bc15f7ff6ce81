"""The JSON files of a run folder: each carries the version of its format."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from driftbus_shared.config import check_format, explain, read_json_object
from driftbus_shared.errors import UserError

FORMAT = 1

M = TypeVar("M", bound=BaseModel)


def write_json(path: Path, values: Mapping[str, Any], indent: int | None = 2) -> None:
    text = json.dumps({"format": FORMAT, **values}, indent=indent, allow_nan=False, default=str)
    path.write_text(f"{text}\n", encoding="utf-8")


def read_json(path: Path, kind: type[M]) -> M:
    values = read_json_object(path)
    if type(values.get("format")) is not int:
        raise UserError(f"{path} was not written by Driftbus: it has no format version")
    check_format(values, path, FORMAT)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{path}: {explain(error)}") from None
