"""Whole rounds over Mosquitto: from the request until the last agent has taken up the version."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import NamedTuple

from driftbus_coordinator.core.settings import CoordinatorSettings
from driftbus_coordinator.export.model_file import write_model
from driftbus_coordinator.storage.store import open_store
from driftbus_lab.bench._commands import serving
from driftbus_lab.bench.speed import crowd
from driftbus_lab.bench.speed.job import CLUSTER, round_spec, untrained
from driftbus_lab.bench.speed.relay import Relay, relay_to
from driftbus_lab.bench.speed.usage import cpu_seconds, resident_mib
from driftbus_lab.bench.speed.worker import Worker, ask
from driftbus_lab.broker import private_broker
from driftbus_shared.model import Array, flatten, subtract


class Rounds(NamedTuple):
    """`seconds` is the median round. `cpu` is the same for the coordinator, broker and agents.

    `lost` counts the updates missing from the stored versions, and `step` is how far the stored
    weights have moved in a round, on average. `bytes` is all that has crossed a device's connection
    for each timed round, if that was counted.
    """

    seconds: float
    cpu: dict[str, float]
    coordinator_mib: float
    lost: int
    step: Array
    bytes: float


def fleet_rounds(
    processes: int,
    each: int,
    rounds: int,
    before: Callable[[int], None] = lambda round: None,
    worker: str = crowd.__name__,
    masked: bool = False,
    count_bytes: bool = False,
) -> Rounds:
    """`driftbus serve` with its store on disk, and `each` agents in each of the `processes`.

    `before` is called ahead of each round, with its number, while the fleet is at rest.
    Counting bytes slows the rounds by a relay.
    """
    spec = round_spec(masked)
    initial, devices = untrained(spec), processes * each
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        broker = stack.enter_context(private_broker("Mosquitto"))
        relay = stack.enter_context(relay_to(broker.port))
        url = f"mqtt://{broker.host}:{relay.port}" if count_bytes else broker.url
        write_model(folder / "initial.safetensors", spec, initial)
        settings = {
            "initial_model": "initial.safetensors",
            "keep_versions": rounds + 2,
            "max_devices": devices,
        }
        coordinator = stack.enter_context(serving(folder, broker.url, spec, **settings))
        workers = []
        for n in range(processes):
            log, share = folder / f"agents-{n}.log", {"first": n * each, "count": each}
            workers.append(
                stack.enter_context(Worker(worker, log, url=url, masked=masked, **share))
            )
        for one in workers:
            one.answer()
        assert broker.pid
        pids = {
            "coordinator": [coordinator.pid],
            "broker": [broker.pid],
            "agents": [one.pid for one in workers],
        }
        seconds, cpu, carried = _time(workers, rounds, pids, relay, before)
        with open_store(CoordinatorSettings(state_dir=folder / "state")) as store:
            counted = sum(row.devices for row in store.history())
            last = store.model(CLUSTER, store.find(CLUSTER).version)
        memory = resident_mib(coordinator.pid, peak=True)
    step = flatten(spec, subtract(last.weights, initial.weights)) / (1 + rounds)
    lost = (1 + rounds) * devices - counted
    return Rounds(seconds, cpu, memory, lost, step, carried / devices / rounds)


def _time(
    workers: Sequence[Worker],
    rounds: int,
    pids: dict[str, list[int]],
    relay: Relay,
    before: Callable[[int], None],
) -> tuple[float, dict[str, float], int]:
    """Medians, and the relay's bytes, after a first round that does not count."""
    leader, *followers = workers
    seconds: list[float] = []
    cpu: dict[str, list[float]] = {part: [] for part in pids}
    for number in range(1 + rounds):
        before(number)
        if number == 1:
            carried = relay.carried
        ask(workers, "prepare")
        for follower in followers:
            follower.order("follow")
        used = {part: sum(map(cpu_seconds, pids[part])) for part in pids}
        ((began, ended),) = ask([leader], "lead")
        seconds.append(max([ended, *(follower.answer() for follower in followers)]) - began)
        for part in pids:
            cpu[part].append(sum(map(cpu_seconds, pids[part])) - used[part])
    medians = {part: median(times[1:]) for part, times in cpu.items()}
    return median(seconds[1:]), medians, relay.carried - carried
