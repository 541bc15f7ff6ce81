"""The fleet as it stands, in the form that `driftbus status --json` prints. Keys are only added."""

from collections import Counter
from typing import Any

from driftbus_coordinator.alerts.conditions import flagged, outage_since
from driftbus_coordinator.alerts.outbox import describe_routes
from driftbus_coordinator.core.findings import unjudged
from driftbus_coordinator.core.fleet import Fleet
from driftbus_coordinator.core.records import ENROLMENTS, MUTES, OPEN_FINDINGS
from driftbus_coordinator.core.state import Cluster, DeviceRecord
from driftbus_coordinator.observe import attention
from driftbus_coordinator.observe.waiting_sums import too_few_at_work, waiting_sums
from driftbus_coordinator.observe.weeks import Weeks
from driftbus_coordinator.runtime.service import CoordinatorService
from driftbus_shared.findings import Unjudged
from driftbus_shared.messages import RELEASE

FORMAT = 1
STATES = ("member", "adapting", "alone", "offline")
SETTLED_ROWS = 300
"""A device's loss is a mean over about this many. On fewer, it is no ground for a ranking."""


def state_of(device: DeviceRecord, fleet: Fleet) -> str:
    """An online device in no cluster is looking for one, unless its fleet has no clusters."""
    if not device.online or fleet.revoked(device.name):
        return "offline"
    if device.cluster is not None:
        return "member"
    return "adapting" if fleet.spec.has_clusters and not device.withholding else "alone"


def condition_of(device: DeviceRecord, fleet: Fleet) -> str:
    """The state, or a word that says more. Programs count on there being only four states."""
    if fleet.revoked(device.name):
        return "revoked"
    if outage_since(fleet) is not None or (device.online and not fleet.lately(device.heard)):
        return "unknown"
    state = state_of(device, fleet)
    if state != "offline" and device.other_protocol is not None:
        return "needs_upgrade"
    if state != "offline" and fleet.behind(device):
        return "behind"
    if state == "alone" and device.withholding:
        return "withholding"
    if state == "alone" and fleet.spec.has_noised_sums:
        return "sharing"
    if state == "alone" and not fleet.spec.data.target:
        return "monitoring"
    return "borrowing" if state == "adapting" and fleet.resolve(device.borrowed) else state


def count_states(fleet: Fleet) -> dict[str, int]:
    counts = Counter(state_of(device, fleet) for device in fleet.state.devices.values())
    return {state: counts[state] for state in STATES}


def count_findings(fleet: Fleet) -> Counter[str]:
    """The open ones, by kind."""
    opened = fleet.records(OPEN_FINDINGS).values()
    return Counter(event["kind"] for event in opened if not fleet.revoked(event["device"]))


def unjudged_columns(fleet: Fleet, name: str) -> dict[str, Unjudged]:
    """A revoked device is no longer waited for."""
    return {} if fleet.revoked(name) else unjudged(fleet, name)


def broker_problem(service: CoordinatorService) -> str | None:
    return service.problem or (
        None if service.link.connected else "not connected to the broker yet"
    )


def describe_fleet(service: CoordinatorService) -> dict[str, Any]:
    core = service.coordinator.core
    fleet, spec, problem = core.fleet, core.fleet.spec, broker_problem(service)
    return {
        "format": FORMAT,
        "fleet": spec.fleet,
        "task": spec.data.task,
        "target": spec.data.target or None,
        "unit": spec.data.target_unit or None,
        "policy": spec.policy.name,
        "shares": spec.policy.traits.shares,
        "release": RELEASE,
        "time": round(service.clock(), 3),
        "broker": {"connected": problem is None, "problem": problem},
        "refused": dict(sorted(core.refused.counts.items())),
        "failed": core.failed.counts.total(),
        "open_findings": count_findings(fleet).total(),
        "shared_labels": _shared_labels(fleet, 0),
    }


def describe_cluster(cluster: Cluster, fleet: Fleet) -> dict[str, Any]:
    return {
        "id": cluster.id,
        "version": cluster.version,
        "loss": cluster.loss,
        "samples": cluster.samples,
        "name": fleet.cluster_name(cluster.id),
        "alert": flagged(fleet, cluster.id),
        "shared_labels": _shared_labels(fleet, cluster.id),
    }


def _shared_labels(fleet: Fleet, cluster: int) -> int | None:
    model = fleet.shared_model(cluster)
    return model.labels if model else None


def describe_device(device: DeviceRecord, fleet: Fleet) -> dict[str, Any]:
    lender = fleet.resolve(device.borrowed) if device.cluster is None else None
    return {
        "name": device.name,
        "state": state_of(device, fleet),
        "cluster": device.cluster,
        "loss": device.loss,
        "rows": device.rows,
        "rejected": device.rejected,
        "last_contact": round(device.heard, 3),
        "condition": condition_of(device, fleet),
        "borrowed": lender.id if lender else None,
        "release": device.release,
        "quarantined": fleet.quarantined(device.name),
        "behind": fleet.behind(device),
        "needs_upgrade": device.other_protocol is not None,
        "uncounted_since": device.uncounted_since,
        "slow": device.slow,
        "failed": device.failed,
    }


def describe_unseen(fleet: Fleet) -> list[dict[str, Any]]:
    """Devices that are known only from `driftbus enroll` or `revoke`."""
    return [
        {"name": name, "condition": "revoked" if fleet.revoked(name) else "never_seen"}
        for name, record in sorted(fleet.records(ENROLMENTS).items())
        if name not in fleet.state.devices and not record.get("forgotten")
    ]


def describe(service: CoordinatorService) -> dict[str, Any]:
    core = service.coordinator.core
    fleet, state = core.fleet, core.fleet.state
    items = list(attention.items(core))
    findings = Counter(item["device"] for item in items if item["finding"])
    weeks = Weeks(service.coordinator)
    return describe_fleet(service) | {
        "working": weeks.of(),
        "states": count_states(fleet),
        "attention": items,
        "mutes": list(fleet.records(MUTES).values()),
        "waiting_sums": list(waiting_sums(core.fleet, core.sums)),
        "learning_alone": list(too_few_at_work(fleet, core.sums)),
        "routes": describe_routes(fleet),
        "clusters": [
            describe_cluster(cluster, fleet) | {"members": sorted(cluster.members)}
            for cluster in state.clusters.values()
        ],
        "devices": [
            describe_device(state.devices[name], fleet)
            | {"open_findings": findings[name], "unjudged": unjudged_columns(fleet, name)}
            | {"working": weeks.of(name)}
            for name in sorted(state.devices)
        ],
        "unseen": describe_unseen(fleet),
    }
