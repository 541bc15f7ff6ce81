"""Whether inputs derived from the past help on some logs, found by a trial on their first rows."""

from dataclasses import replace

import numpy as np

from driftbus_agent.learning.learners import load_backend
from driftbus_lab.fleet import run_fleet
from driftbus_lab.forking import map_on
from driftbus_lab.information import clock
from driftbus_lab.plan import Plan, Stream
from driftbus_lab.scoring.prediction import mean_error
from driftbus_shared.spec import MAX_INPUTS, DataSpec, HistorySpec

_TRIAL_ROWS = 12_000
_TRIAL_DEVICES = 8
_FEWEST_ROWS = 300
_WORTH = 0.97
"""More inputs must bring the error down to this share, or the difference may be chance."""
_DAY = 86_400.0


def with_history(plan: Plan, history: HistorySpec | None) -> Plan:
    data = plan.spec.data.model_copy(update={"history": history})
    return replace(plan, spec=plan.spec.model_copy(update={"data": data}))


def choose_history(plan: Plan, cores: int = 1) -> HistorySpec | None:
    """The fleet itself runs on the first half of a few logs, with the plan's own label delay."""
    trial = _shortened(plan)
    options = _options(plan.spec.data, trial)
    if not options or sum(len(stream.y) for stream in trial.streams.values()) < _FEWEST_ROWS:
        return None
    trials = [with_history(trial, history) for history in (None, *options)]
    load_backend(plan.learner, plan.spec)  # Once, and not in each process.
    # Three trials that share two cores end sooner than two and then one.
    least, *errors = map_on(len(trials) if cores > 1 else 1, _later_error, trials)
    chosen = None
    for history, error in zip(options, errors, strict=True):
        if error < _WORTH * least:
            chosen, least = history, error
    return chosen


def describe(data: DataSpec) -> str:
    if data.history is None:
        return "none"
    history, parts = data.history, []
    if data.remembered:
        parts += ["each number's last change"] * history.changes
        if history.means:
            parts.append(f"running means over {' and '.join(map(str, history.means))} rows")
    if history.clock:
        parts.append(f"the time of {' and '.join(history.clock)}")
    return ", ".join(parts)


def _options(data: DataSpec, trial: Plan) -> list[HistorySpec]:
    """A cycle of the clock is tried if the trial holds three of it."""
    clocks = (clock(stream) for stream in trial.streams.values())
    days = max((np.ptp(times) / _DAY for times in clocks if times is not None), default=0.0)
    options = [HistorySpec()]
    if days >= 3:
        options.append(HistorySpec(clock=("day", "week") if days >= 21 else ("day",)))
    widths = (data.model_copy(update={"history": history}).inputs for history in options)
    return [
        h for h, width in zip(options, widths, strict=True) if data.inputs < width <= MAX_INPUTS
    ]


def _shortened(plan: Plan) -> Plan:
    names = sorted(plan.streams, key=lambda name: -len(plan.streams[name].y))
    halves = np.cumsum([len(plan.streams[name].y) // 2 for name in names])
    names = names[: max(_TRIAL_DEVICES, int(np.searchsorted(halves, _TRIAL_ROWS)))]
    streams = {}
    for name in names:
        x, y, time = plan.streams[name]
        rows = slice(max(1, min(len(y) // 2, _TRIAL_ROWS // min(len(names), _TRIAL_DEVICES))))
        streams[name] = Stream(x[rows], y[rows], None if time is None else time[rows])
    return replace(plan, streams=streams)


def _later_error(trial: Plan) -> float:
    """Over each device's second half, since more inputs take longer to learn."""
    traces = run_fleet(trial, "memory").traces.values()
    return mean_error((t.since(len(t.label) // 2) for t in traces), trial.spec.data.task)
