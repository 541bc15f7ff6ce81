"""Prometheus metrics. Counters start with the process, and no label names a device."""

from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from driftbus_coordinator.alerts.outbox import describe_routes
from driftbus_coordinator.alerts.settings import FINDING_KINDS
from driftbus_coordinator.core.effects import Effects
from driftbus_coordinator.observe import attention
from driftbus_coordinator.observe.status import broker_problem, count_findings, count_states
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.finding_events import BY_URGENCY
from driftbus_shared.sentences import EVENT_TYPES

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0)
# These show as 0 from the start, or `increase()` would miss the first of each. Others may appear.
_REASONS = "busy cloned invalid malformed misaddressed oversized protocol retained stranger"
_RELEASES = 16
"""Devices name their own, so only the most common get a label."""


class Metrics(Collector):
    def __init__(self, service: CoordinatorService) -> None:
        self.events = Counter(dict.fromkeys(EVENT_TYPES, 0))
        self.rounds = 0
        self._service = service
        self._durations = Histogram(
            "driftbus_round_duration_seconds",
            "From the call for updates to the new version.",
            buckets=_BUCKETS,
            registry=None,
        )
        self._registry = CollectorRegistry()
        self._registry.register(self)
        self._registry.register(self._durations)
        ProcessCollector(registry=self._registry)

    def note(self, effects: Effects) -> None:
        for event in effects.events:
            self.events[event["type"]] += 1
            if event["type"] == "aggregation" and "round" in event:
                self.rounds += 1
                self._durations.observe(event["seconds"])

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._counters()
        yield from self._gauges()

    def _counters(self) -> Iterator[Metric]:
        service, core = self._service, self._service.coordinator.core
        for name, text, value in (
            ("rounds", "Rounds that made a version.", self.rounds),
            ("drifts", "Alarms that devices raised.", self.events["drift"]),
            ("received_messages", "Messages from devices.", service.received),
            ("dropped_messages", "Messages that could not be sent.", service.link.dropped),
            ("failed_steps", "Steps that failed and were taken back.", core.failed.counts.total()),
        ):
            yield CounterMetricFamily(f"driftbus_{name}", text, value)
        refused = dict.fromkeys(_REASONS.split(), 0) | core.refused.counts
        dropped = {route["route"]: route["dropped"] for route in describe_routes(core.fleet)}
        for name, text, label, values in (
            ("events", "Events published.", "type", self.events),
            ("refused_messages", "Messages that were not acted on.", "reason", refused),
            ("dropped_alerts", "Alerts that a full outbox lost.", "route", dropped),
        ):
            yield _filled(CounterMetricFamily(f"driftbus_{name}", text, labels=[label]), values)

    def _gauges(self) -> Iterator[Metric]:
        core = self._service.coordinator.core
        fleet = core.fleet
        clusters = {str(id): cluster for id, cluster in fleet.state.clusters.items()}
        connected = broker_problem(self._service) is None
        yield GaugeMetricFamily("driftbus_broker_connected", "1 while connected.", int(connected))
        yield GaugeMetricFamily("driftbus_clusters", "Live clusters.", len(clusters))
        members = {id: len(cluster.members) for id, cluster in clusters.items()}
        losses = {id: cluster.loss for id, cluster in clusters.items()}
        findings = dict.fromkeys(FINDING_KINDS, 0) | count_findings(fleet)
        kinds = Counter(item["kind"] for item in attention.items(core))
        concerns = {kind: kinds[kind] for kind in BY_URGENCY if kind not in FINDING_KINDS}
        releases = Counter(device.release or "unknown" for device in fleet.state.devices.values())
        waiting = {route["route"]: route["waiting"] for route in describe_routes(fleet)}
        for name, text, label, values in (
            ("devices", "Known devices.", "state", count_states(fleet)),
            ("open_findings", "Findings that are open.", "kind", findings),
            ("concerns", "What the coordinator sees for itself.", "kind", concerns),
            ("agents", "Devices by release.", "release", dict(releases.most_common(_RELEASES))),
            ("waiting_alerts", "Alerts in the outbox.", "route", waiting),
            ("cluster_members", "Members, online or not.", "cluster", members),
            ("cluster_loss", "The loss that members report.", "cluster", losses),
        ):
            yield _filled(GaugeMetricFamily(f"driftbus_{name}", text, labels=[label]), values)


def _filled(
    family: CounterMetricFamily | GaugeMetricFamily, values: Mapping[str, float | None]
) -> Metric:
    for label, value in values.items():
        if value is not None:
            family.add_metric([label], value)
    return family
