"""`driftbus findings N`: one finding in full, as lines for a terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from driftbus_coordinator.observe import stored_findings
from driftbus_shared import sentences
from driftbus_shared.finding_events import CurveFields
from driftbus_shared.sentences import printable, time_text

_HEIGHT = 8
"""About so many lines for the curve."""
_CELL = 2


def lines(detail: Mapping[str, Any], url: str | None) -> Iterator[str]:
    """Of what `finding_detail` gives."""
    facts = [f"{label:<13}{text}" for label, text in _facts(detail, url) if text]
    yield printable(f"Finding {detail['finding']} on {_who(detail)}: {detail['text']}")
    yield from map(printable, ["", *facts])
    if curve := detail.get("curve"):
        yield from ("", "The deviation, in times its limit, until it was confirmed:")
        yield from curve_lines(curve, detail["since_index"])
    if detail["alike"]:
        yield from ("", "Earlier findings like it:")
    for one in detail["alike"]:
        said = _verdict_text(one["verdict"]) or one["state"]
        when = time_text(one["since"])
        yield printable(f"  {one['finding']} on {_who(one)}, since {when}, {said}")


def _facts(detail: Mapping[str, Any], url: str | None) -> Iterator[tuple[str, str | None]]:
    def moment(time: float, index: int) -> str:
        return f"{time_text(time)}, row {index:,}"

    closed, remark, muted = detail["closed"], detail["acknowledged"], detail["muted_until"]
    yield "state", stored_findings.state_text(detail)
    yield "devices", ", ".join(detail.get("devices", ()))
    yield "began", moment(detail["since"], detail["since_index"])
    yield "confirmed", None if detail["at"] is None else moment(detail["at"], detail["index"])
    if closed:
        why = f", by the verdict on {closed['verdict_on']}" if "verdict_on" in closed else ""
        yield "closed", moment(closed["at"], closed["index"]) + why
        yield "outcome", closed.get("outcome")
    yield "size", detail.get("size") and f"{detail['size']:+g} standard deviations of the column"
    yield "peers", sentences.peers_text(detail.get("peers"))
    yield "verdict", _verdict_text(detail["verdict"])
    if remark:
        yield "acknowledged", ": ".join(filter(None, (time_text(remark["time"]), remark["note"])))
    yield "muted", muted and f"until {time_text(muted)}"
    yield "advice", detail["advice"]
    yield (
        "readings",
        f"add --readings, or run `edge-agent findings {detail['finding']}` on the device",
    )
    yield "page", url


def _who(finding: Mapping[str, Any]) -> str:
    return str(finding["device"] or "the fleet")


def _verdict_text(said: Mapping[str, Any] | None) -> str:
    if not said:
        return ""
    text = f"{sentences.VERDICTS[said['verdict']]} at {time_text(said['time'])}"
    return f"{text}: {said['note']}" if said["note"] else text


def curve_lines(curve: CurveFields, onset: int) -> Iterator[str]:
    """A bar for each value, drawn with `#` where it is beyond the limit. The limit always has a
    line of its own, so above it the scale may be coarser than below."""
    values, first, last = curve["values"], curve["first"], curve["last"]
    signs = [sign for sign in (1, -1) if max(sign * value for value in values) >= 0.5] or [1]
    reach = max(map(abs, values))
    steps = min(_HEIGHT // len(signs) - 2, int(2 * (reach - 1)))
    levels = [0.5, 1, *(1 + (reach - 1) * n / steps for n in range(1, steps + 1))]
    for level in sorted([0, *(sign * level for sign in signs for level in levels)], reverse=True):
        blank = "-" if abs(level) == 1 else "_" if level == 0 else " "
        reached = (level and value / level >= 1 - 1e-9 for value in values)
        marks = ("#" if abs(value) >= 1 else ":" for value in values)
        bars = "".join(_CELL * (m if r else blank) for m, r in zip(marks, reached, strict=True))
        yield f"{level:>8.3g} |{bars}{' limit' * (abs(level) == 1)}".rstrip()
    width = _CELL * len(values)
    if first <= onset <= last:
        yield " " * (10 + width * (onset - first) // (last - first + 1)) + "^ onset"
    start, end = f"row {first:,} ", f"{last:,}"
    yield " " * 10 + start + end.rjust(width - len(start))
