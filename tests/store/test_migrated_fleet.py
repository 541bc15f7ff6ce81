"""A changed spec, between the store and the two cores."""

import logging

import numpy as np
import pytest

from driftbus_coordinator.core.records import table_of
from driftbus_coordinator.storage import spec_change
from driftbus_coordinator.storage.preparation import prepare
from driftbus_coordinator.storage.store import Store
from driftbus_shared import codec
from driftbus_shared.errors import UserError
from tests.protocol.kit import SPEC, Hub, Wire, make_spec

WIDER = make_spec(data=SPEC["data"] | {"features": ["a", "b", "c"]})
SWAPPED = make_spec(data=SPEC["data"] | {"features": ["a", "c"]})
"""Its models have the same shapes, so that nothing but the fingerprint tells them apart."""


def move_to(hub, spec):
    hub.spec = spec
    before = len(hub.published)
    hub.restart()
    return hub.published[before:]


def test_every_cluster_and_version_is_kept_and_a_backup_too(site, caplog):
    caplog.set_level(logging.INFO)
    hub = site.hub()
    (a,) = hub.cluster_of("a", value=0.5)
    hub.play_round({a: 0.25}, loss=0.1)
    history = hub.store.history()
    prepare(site.open(), WIDER, site.state_dir, standby=False)
    move_to(hub, WIDER)
    assert hub.store.history() == history and (hub.state.epoch, a.cluster) == (7, 1)
    assert [hub.store.model(1, v).weights["w0"][:, 0].tolist() for v in (0, 1)] == [
        [0.5, 0.5, 0],
        [0.75, 0.75, 0],
    ]
    (backup,) = site.state_dir.glob("before-migration-*")
    assert "adding the inputs 'c'" in caplog.text and str(backup) in caplog.text
    assert Hub(path=backup).weight() == 0.75


def test_a_migration_that_fails_halfway_leaves_the_old_store(site, monkeypatch):
    hub = site.hub()
    hub.cluster_of("a", value=0.5)
    monkeypatch.setattr(spec_change, "remember", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        move_to(hub, WIDER)
    monkeypatch.undo()
    assert hub.store.spec() == make_spec() and site.hub().weight() == 0.5


def test_a_standby_with_an_outdated_configuration_does_not_migrate_back(site):
    hub = site.hub()
    hub.cluster_of("a"), move_to(hub, WIDER)
    with pytest.raises(UserError, match="does not migrate it back"):
        prepare(site.open(), make_spec(), site.state_dir, standby=True)
    assert isinstance(prepare(site.open(), SWAPPED, site.state_dir, standby=True), Store)


def test_a_fixed_scaling_follows_its_columns():
    def fixed(spec, mean):
        model = {"scaling": "fixed", "fixed": {"mean": mean, "scale": [1] * len(mean)}}
        return make_spec(data=spec.data.model_dump(), model=SPEC["model"] | model)

    hub = Hub(fixed(make_spec(), [0, 0]))
    hub.cluster_of("a")
    with pytest.raises(UserError, match=r"model\.fixed was"):
        move_to(hub, fixed(WIDER, [0, 1, 5]))
    move_to(hub, fixed(WIDER, [0, 0, 5]))
    assert hub.state.clusters[1].model.scaling == hub.spec.model.fixed
    reordered = make_spec(data=SPEC["data"] | {"features": ["c", "a", "b"]})
    with pytest.raises(UserError, match=r"model\.fixed was"):
        move_to(hub, fixed(reordered, [0, 0, 5]))
    move_to(hub, fixed(reordered, [5, 0, 0]))
    assert hub.state.clusters[1].model.scaling == hub.spec.model.fixed


@pytest.mark.parametrize("spec", [make_spec(), WIDER], ids=["same spec", "changed spec"])
def test_normals_that_were_stored_by_position_are_dropped(spec):
    hub = Hub()
    hub.cluster_of("a")
    by_position = table_of("normal")
    hub.core.fleet.put(by_position, "a", {"time": 0, "normals": [{"positions": [1, 2]}]})
    hub.flush()
    assert hub.store.records(by_position)
    move_to(hub, spec)
    assert not hub.store.records(by_position) and not hub.state.records["normal"]


def test_work_under_one_spec_never_counts_under_another():
    wire = Wire(hub := Hub(make_spec(policy={"name": "global"})), "follows", "stays")
    wire.feed(450)
    stays, counted = wire.agents["stays"], wire.contributions("stays")
    version, held = hub.state.clusters[1].version, stays.membership.base
    move_to(hub, SWAPPED.model_copy(update={"policy": hub.spec.policy}))
    follows = wire.start("follows", wire.agents["follows"].checkpoint())
    converted = follows.membership.base.model
    assert np.array_equal(converted.weights["w0"], hub.state.clusters[1].model.weights["w0"])
    wire.feed(450)
    assert hub.state.clusters[1].version >= version + 3 and not hub.events("offline")
    assert max(event.get("seconds", 0) for event in hub.events("aggregation")) < 1
    assert wire.contributions("stays") == counted != []
    assert codec.encode(stays.membership.base) == codec.encode(held)
    assert [d.name for d in hub.state.devices.values() if hub.core.fleet.behind(d)] == ["stays"]

    wire.start("stays", stays.checkpoint())
    wire.feed(250)
    assert wire.contributions("stays")[len(counted)][0] >= 900


def test_a_device_that_missed_the_new_spec_is_sent_it():
    wire = Wire(hub := Hub(), "a")
    wire.hold = lambda publication: publication.retain
    move_to(hub, WIDER)
    wire.feed(round(10 * hub.spec.rounds.heartbeat) + 10)
    assert wire.agents["a"].published_spec == WIDER
