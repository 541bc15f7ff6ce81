"""Remarks for the user on whole logs. Nothing here changes a value."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta, tzinfo

import numpy as np

from driftbus_agent.formats.names import shown
from driftbus_agent.monitor.parameters import PEERS
from driftbus_lab.logs.recognition import Recognised
from driftbus_lab.overlap import are_separate
from driftbus_lab.plan import Stream
from driftbus_shared.model import Array
from driftbus_shared.reading import zone_named
from driftbus_shared.spec import DataSpec

_CODES = (-32768, -32767, -9999, -999.9, -999, -127, 999.9, 9999, 32767, 65535, 99999, 2**32 - 1)
_CODE_SPANS = 3
_WILD_SPANS = 1000
"""How far a value must lie from a column's bulk to be named, if it is a usual code and if not."""
_REPEATED = 1 / 3
"""Two devices in one file repeat half of its times."""
_YEAR = 365 * 86_400
_MEANINGS = {
    "angle": "an angle in degrees",
    "counter": "a counter, used as its rate",
    "setting": "a setting, held until its next value",
}


def on_times(
    data: DataSpec, streams: Mapping[str, Stream], zone_assumed: bool, resorted: int
) -> Iterator[str]:
    columns = [stream.time for stream in streams.values() if stream.time is not None]
    if not columns:
        return
    known = [times[~np.isnan(times)] for times in columns]
    times, steps = np.concatenate(known), np.concatenate([np.diff(times) for times in known])
    zone = zone_named(data.reading.timezone or "UTC") or UTC
    span = (
        f", from {_moment(times.min(), zone)} to {_moment(times.max(), zone)}" if len(times) else ""
    )
    yield f"Time: {data.time!r}{span}" + " (it names no zone; --timezone gives one)" * zone_assumed
    if are_separate(columns):
        yield "By their times the logs are separate recordings, so their ends are no stopped inputs"
    if resorted:
        yield f"Devices whose rows were sorted by time: {resorted:,}"
    counts = {
        "without a time": sum(map(len, columns)) - len(times),
        "earlier than the row before": int(np.sum(steps < 0)),
        "with the same time as the row before": int(np.sum(steps == 0)),
    }
    yield from (f"Kept in place, rows {what}: {n:,}" for what, n in counts.items() if n)


def on_mixed_devices(streams: Mapping[str, Stream], texts: Sequence[str]) -> Iterator[str]:
    """`texts` are the columns that were left out for not being numbers."""
    steps = (np.diff(s.time) for s in streams.values() if s.time is not None)
    if any(np.sum(own == 0) > _REPEATED * len(own) for own in steps):
        column = shlex.quote(texts[0]) if len(texts) == 1 else "COL"
        yield f"Many times repeat. If a file holds several devices, add --device-column {column}"


def on_kinds(
    data: DataSpec, streams: Mapping[str, Stream], recognised: Mapping[str, Recognised]
) -> Iterator[str]:
    for name, kind in data.kinds.items():
        line = f"Kind: {shown(name)} is {_MEANINGS[kind]}"
        if found := recognised.get(name):
            line += f", as {found.reason}. If not, add --kind {shlex.quote(f'{name}=plain')}"
        yield line
    for at, name in enumerate(data.features if data.reading.long else ()):
        missing = np.concatenate([np.isnan(stream.x[:, at]) for stream in streams.values()])
        if name not in data.kinds and missing.mean() > 0.05:
            yield (
                f"{shown(name)} has no recent reading in {missing.sum():,} samples. If it is sent"
                f" only when it changes, add --kind {shlex.quote(f'{name}=setting')}"
            )


def on_wild_values(data: DataSpec, streams: Mapping[str, Stream]) -> Iterator[str]:
    for at, name in enumerate(data.columns):
        if data.words(name) or name in data.ranges:
            continue
        values = np.concatenate(
            [s.y if name == data.target else s.x[:, at] for s in streams.values()]
        )
        if advice := _advice(name, values[np.isfinite(values)]):
            yield advice


def on_odd_levels(data: DataSpec, streams: Mapping[str, Stream]) -> Iterator[str]:
    """Devices that begin together each take their own level for normal, so no finding shows one
    that lies further from all the others than their readings spread."""
    for at, name in enumerate(data.columns):
        if data.words(name) or name in data.kinds:
            continue
        columns = ((d, s.y if name == data.target else s.x[:, at]) for d, s in streams.items())
        read = {d: own for d, values in columns if len(own := values[np.isfinite(values)])}
        if len(read) <= PEERS:
            continue
        spans = np.array([np.quantile(own, [0.05, 0.95]) for own in read.values()])
        for odd in sorted({spans[:, 0].argmax(), spans[:, 1].argmin()}):
            (low, high), others = spans[odd], np.delete(spans, odd, 0)
            if max(low - others.max(), others.min() - high) > np.ptp(others) > 0:
                yield (
                    f"{shown(name)} reads about {low:.4g} to {high:.4g} on {list(read)[odd]}, and"
                    f" {others.min():.4g} to {others.max():.4g} on the others. Check that sensor"
                )


def _advice(name: str, values: Array) -> str | None:
    coded = np.isin(values, _CODES)
    if len(rest := values[~coded]) < 10:
        return None
    low, high = np.quantile(rest, [0.005, 0.995], method="nearest")
    if low == high:
        return None
    spans = np.maximum(low - values, values - high) / (high - low)
    if len(codes := values[coded & (spans > _CODE_SPANS)]):
        return (
            f"{name!r} reads {codes[0]:.10g} in {np.sum(codes == codes[0]):,} of its rows, which is"
            f" believed. If it is an error code, add --missing {codes[0]:.10g}"
        )
    if (wild := spans > _WILD_SPANS).any():
        return (
            f"{name!r} reads up to {values[spans.argmax()]:.6g} in {wild.sum():,} of its rows,"
            f" which is believed. If it cannot, add a range such as"
            f' --range "{name}={values[~wild].min():.6g}:{values[~wild].max():.6g}"'
        )
    return None


def _moment(seconds: float, zone: tzinfo) -> str:
    if abs(seconds) < _YEAR:  # counted from the logger's start
        return f"{seconds:.10g} s"
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=seconds)
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S} {zone}"
