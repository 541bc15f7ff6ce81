"""What `driftbus enroll` hands to `edge-agent install`: one JSON file, which holds a password."""

import json
from typing import Literal

from pydantic import Field, ValidationError, field_validator

from driftbus_shared.broker import parse_url
from driftbus_shared.config import Frozen, check_format, explain
from driftbus_shared.errors import UserError
from driftbus_shared.spec import FleetSpec, Name


class Bundle(Frozen):
    format: Literal[1]
    device: Name
    url: str
    username: str
    password: str = Field(repr=False)
    ca: str
    spec: FleetSpec

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str) -> str:
        return str(parse_url(url))

    def to_bytes(self) -> bytes:
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def read_bundle(data: bytes, source: str) -> Bundle:
    wrong = f"{source} is not a bundle from `driftbus enroll`"
    try:
        values = json.loads(data)
    except (ValueError, RecursionError):
        raise UserError(f"{wrong}: it is {'not JSON, or cut short' if data else 'empty'}") from None
    check_format(values, source, 1)
    try:
        return Bundle.model_validate(values)
    except ValidationError as error:
        raise UserError(f"{wrong}: {explain(error)}") from None
