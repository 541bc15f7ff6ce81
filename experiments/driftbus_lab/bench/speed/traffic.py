"""A device's bytes on the wire, and what half precision costs in accuracy."""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from driftbus_lab.bench.speed.relay import relay_to
from driftbus_lab.broker import private_broker
from driftbus_lab.scenarios import Scenario, load_scenario
from driftbus_lab.trial import Trial
from driftbus_shared.spec import RoundSpec


class Traffic(NamedTuple):
    """Bytes per device and round, and the clusters that were live at the end."""

    up: float
    down: float
    clusters: int


def four_concepts() -> Scenario:
    """Nine devices that each drift six or seven times in 75 minutes, with default rounds."""
    return load_scenario("mixed").model_copy(update={"rounds": RoundSpec(), "rate": 10.0})


def device_traffic(scenario: Scenario) -> Traffic:
    """All that crosses the devices' connections from their first byte, MQTT's own included.

    A device's rounds are those it contributed to, and count as at most one for every T samples.
    """
    with private_broker("Mosquitto") as broker, relay_to(broker.port) as relay:
        outcome = Trial(scenario, transport="mqtt").run(f"mqtt://{broker.host}:{relay.port}")
    plan, record = outcome.plan, outcome.record
    taps = [tap for tap in relay.taps if b".device." in tap.opening]
    taken = sum(len(event["contributions"]) for event in record.events if "round" in event)
    samples = sum(len(stream.y) for stream in plan.streams.values())
    rounds = min(taken, samples / plan.spec.rounds.samples)
    up, down = sum(tap.up for tap in taps), sum(tap.down for tap in taps)
    return Traffic(up / rounds, down / rounds, len(record.clusters))


def accuracy(scenario: Scenario, precision: str, seeds: Sequence[int]) -> float:
    model = scenario.model.model_copy(update={"precision": precision})
    variant = scenario.model_copy(update={"model": model})
    return fmean(Trial(variant, seed).run().scores().accuracy or 0.0 for seed in seeds)
