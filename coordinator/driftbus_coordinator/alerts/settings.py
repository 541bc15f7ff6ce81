"""The `[alerts]` table of fleet.toml."""

from fnmatch import fnmatchcase
from typing import Annotated, get_args

from pydantic import AfterValidator, BeforeValidator, HttpUrl, SecretStr, field_validator

from driftbus_shared.config import Frozen
from driftbus_shared.durations import TimeLength
from driftbus_shared.errors import unknown
from driftbus_shared.findings import Kind

FINDING_KINDS: tuple[str, ...] = get_args(Kind)
_USUAL_CONDITIONS = "broker_lost", "cloned", "entered", "needs_upgrade", "offline", "rows_rejected"
_USUAL_KINDS = (*FINDING_KINDS, *_USUAL_CONDITIONS)
KINDS = (*_USUAL_KINDS, "behind", "never_seen", "note", "uncounted")


def _http(url: SecretStr | str) -> SecretStr | str:
    try:
        HttpUrl(url if isinstance(url, str) else url.get_secret_value())
    except ValueError:
        raise ValueError("expected a URL that starts with http:// or https://") from None
    return url


_OneOrMore = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)
_HttpUrls = Annotated[tuple[Annotated[SecretStr, AfterValidator(_http)], ...], _OneOrMore]


class AlertSettings(Frozen):
    webhook: _HttpUrls = ()
    alertmanager: _HttpUrls = ()
    apprise: Annotated[tuple[SecretStr, ...], _OneOrMore] = ()
    kinds: Annotated[tuple[str, ...], _OneOrMore] = _USUAL_KINDS
    devices: Annotated[tuple[str, ...], _OneOrMore] = ("*",)
    ignore_devices: Annotated[tuple[str, ...], _OneOrMore] = ()
    offline_after: TimeLength = "10min"
    broker_after: TimeLength = "1min"
    group_wait: TimeLength = "10s"
    page_url: Annotated[str, AfterValidator(_http)] | None = None

    @field_validator("kinds")
    @classmethod
    def _check_kinds(cls, kinds: tuple[str, ...]) -> tuple[str, ...]:
        if stray := set(kinds) - set(KINDS):
            raise ValueError(str(unknown("kind", min(stray), KINDS)))
        return kinds

    def urls(self, key: str) -> list[tuple[str, str]]:
        """The URLs under one key, each after the name that it is shown by."""
        return [
            (f"{key}-{number}" if number > 1 else key, url.get_secret_value().strip())
            for number, url in enumerate(getattr(self, key), 1)
        ]

    def wants(self, kind: str, device: str | None) -> bool:
        """What is about the whole fleet passes any filter of devices."""
        return kind in self.kinds and (
            device is None
            or (matches(device, self.devices) and not matches(device, self.ignore_devices))
        )


def matches(device: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatchcase(device, pattern) for pattern in patterns)
