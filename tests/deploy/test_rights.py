"""What the broker that `init` configures lets each kind of account do.

A denied publication is acknowledged like any other. So each test then sends an allowed one along
the same path, and checks that only this arrived.
"""

import json

import pytest

from driftbus_coordinator.deploy.accounts_file import AccountsFile
from driftbus_coordinator.deploy.rights import CONTROL
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.mqtt.one_shot import connect_once
from driftbus_shared.mqtt.problems import LinkProblem
from driftbus_shared.topics import Publication
from tests.deploy.servers import Server, open_folder
from tests.links import Peer, running, until

OURS, THEIRS = "driftbus/example/", "driftbus/other/"
FROM_COORDINATOR = [
    *("spec", "catalog", "coordinator", "library/0", "events/drift", "down/a/assignment"),
    *("down/b/assignment", "clusters/0/model", "clusters/0/collect"),
]
EVERYTHING = [*FROM_COORDINATOR, "up/a/update", "up/b/update", "up/b/evidence"]


@pytest.fixture(scope="module")
def site(plugin):
    with open_folder() as folder, Server(folder) as server:
        other = server.config.with_name("other.toml")
        server.run("init", "--fleet", "other", config=other)
        for name in ("a", "b", "coordinator"):
            server.enroll(name)
        server.enroll("a", config=other)
        server.run("enroll", "eve", "--observer", "--out", folder / "eve")
        yield server


def peer(site, username, *filters, will=None):
    return Peer(site.login(username), username, filters, will)


async def send(sender, topics):
    for topic in topics:
        sender.publish(Publication(topic, b"x"))
    await until(lambda: sender.idle)


async def gets_through(site, sender):
    """Of every topic in both fleets, those on which `sender` reaches a coordinator."""
    ours = peer(site, "example.coordinator", f"{OURS}#")
    theirs = peer(site, "other.coordinator", f"{THEIRS}#")
    async with running(ours, theirs):
        async with running(sender):
            await send(sender, [root + topic for root in (OURS, THEIRS) for topic in EVERYTHING])
        await send(ours, [f"{OURS}end"])
        await send(theirs, [f"{THEIRS}end"])
        await until(
            lambda: all(p.heard and p.heard[-1].topic[-3:] == "end" for p in (ours, theirs))
        )
    assert (ours.connects, theirs.connects) == (1, 1)
    return [publication.topic for publication in ours.heard[:-1] + theirs.heard[:-1]]


@pytest.mark.parametrize(
    ("username", "allowed"),
    [
        ("example.device.a", [f"{OURS}up/a/update"]),
        ("other.device.a", [f"{THEIRS}up/a/update"]),
        ("example.device.coordinator", []),
        ("example.observer.eve", []),
        ("example.watch", []),
        ("example.probe", []),
        ("driftbus-health", []),
    ],
)
async def test_an_account_publishes_only_under_its_own_name(site, username, allowed):
    assert await gets_through(site, peer(site, username)) == allowed


async def test_a_will_under_another_name_is_dropped(site):
    coordinator = peer(site, "example.coordinator", f"{OURS}#")
    async with running(coordinator):
        for name in "ba":  # closing the socket without a goodbye fires the will
            first = peer(
                site, "example.device.a", will=Publication(f"{OURS}up/{name}/offline", b"")
            )
            async with running(first):
                first._live.close()
        await until(lambda: coordinator.heard)
    assert [publication.topic for publication in coordinator.heard] == [f"{OURS}up/a/offline"]


async def test_an_anonymous_client_is_refused(site):
    login = site.login("example.watch")
    anonymous = Peer(BrokerSettings(url=login.url, ca_file=login.ca_file), "nobody")
    assert "admits no anonymous clients" in str(await anonymous.attempt())


@pytest.mark.parametrize(
    ("username", "readable"),
    [
        (
            "example.device.a",
            [
                "spec",
                "catalog",
                "library/0",
                "down/a/assignment",
                "clusters/0/model",
                "clusters/0/collect",
            ],
        ),
        ("example.observer.eve", ["spec", "catalog", "events/drift"]),
        ("example.watch", EVERYTHING),
        ("example.probe", ["coordinator"]),
    ],
)
async def test_an_account_reads_only_what_is_meant_for_it(site, username, readable):
    exact = [root + topic for root in (OURS, THEIRS) for topic in EVERYTHING]
    wide = ["up/#", "down/#", "up/+/+", "down/+/+", "down/a/#", "clusters/#", "+/+/+", "#"]
    others = ["#", "driftbus/#", "driftbus/+/events/#", "driftbus/+/spec", "$SYS/#", "$CONTROL/#"]
    granted = []
    for topic_filter in [*exact, *(OURS + each for each in wide), *others]:
        try:
            async with connect_once(site.login(username), "reader") as session:
                await session.subscribe([topic_filter])
            granted.append(topic_filter)
        except LinkProblem as problem:
            assert problem.stage == "rights"
    reader = peer(site, username, *granted)
    ours, theirs = peer(site, "example.coordinator"), peer(site, "other.coordinator")
    async with running(reader, ours, theirs):
        await send(theirs, [THEIRS + topic for topic in EVERYTHING])
        await send(ours, [OURS + topic for topic in EVERYTHING])
        ours.publish(Publication(OURS + readable[0], b"end"))
        await until(lambda: b"end" in reader.payloads)
    assert {each.topic for each in reader.heard} == {OURS + topic for topic in readable}


@pytest.mark.parametrize(
    ("username", "may"),
    [
        ("example.device.a", False),
        ("example.observer.eve", False),
        ("example.coordinator", False),
        ("driftbus-admin", True),
    ],
)
async def test_only_the_administrator_enrols(site, username, may):
    command = {"command": "createClient", "username": f"by-{username}", "password": "x"}
    sender = peer(site, username)
    async with running(sender):
        sender.publish(Publication(CONTROL, json.dumps({"commands": [command]}).encode()))
        await until(lambda: sender.idle)
    accounts = AccountsFile(site.accounts).clients
    assert (f"by-{username}" in accounts) == may


async def test_borrowing_the_coordinators_client_id_does_not_kick_it(site):
    coordinator = peer(site, "example.coordinator", f"{OURS}up/+/+")
    device = Peer(site.login("example.device.a"), "example.coordinator")
    async with running(coordinator), running(device):
        await send(device, [f"{OURS}up/a/hello"])
        await until(lambda: coordinator.heard)
    assert coordinator.connects == 1
