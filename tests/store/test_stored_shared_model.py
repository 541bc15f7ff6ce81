"""A cluster's shared model in either engine."""

from tests.guarded.shared_kit import SharingFleet, answers, spec_with


def test_it_survives_a_restart_in_mid_generation_and_a_restore(site, tmp_path):
    tables = spec_with().model_dump(mode="json", exclude_none=True)
    site.configure(**tables)
    fleet = SharingFleet(hub=site.hub(spec_with()))
    fleet.hold = lambda publication: publication.topic.endswith("/reveal")
    fleet.give(20)
    fleet.hub.restart()
    fleet.release()
    first = answers(fleet.solved())
    site.run("backup", tmp_path / "copy.sqlite")
    fleet.give(20)
    fleet.hub.restart()
    assert answers(fleet.served("d0")) == answers(fleet.solved()) != first

    fleet.hub.store.close()
    site.run("restore", tmp_path / "copy.sqlite")
    fleet.hub.restart()
    fleet.wait(60)
    assert answers(fleet.served("d0")) == first
