"""An agent without a broker still says what it finds."""

import json
import urllib.request

from driftbus_agent import Device
from driftbus_shared.sentences import ALONE
from tests.device.kit import SPEC, agent_toml, samples
from tests.processes import wait_until


def test_a_lone_agent_logs_a_finding_and_has_it_in_its_status(tmp_path, processes):
    agent = processes.agent(agent_toml(tmp_path, {"kind": "http", "port": 0}))
    url = agent.wait_for(r"http://127\.0\.0\.1:\d+")[0]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(path, body=None):
        with opener.open(url + path, body and json.dumps(body).encode()) as response:
            return json.load(response)

    assert ALONE in agent.log and ask("/status")["findings"] == []
    for n, (a, b, _) in enumerate(samples(500)):
        ask("/predict", {"a": a, "b": b if n < 350 else 1.5})
    agent.wait_for(r"WARNING finding at sample \d+: b is stuck at one value")
    wait_until(lambda: ask("/status")["findings"])
    expected = {
        "findings": ["b is stuck at one value"],
        "unjudged": {"label": "unread"},
        "alone": True,
    }
    assert expected.items() <= ask("/status").items()
    assert agent.stop() == 0
    with Device(agent_toml(tmp_path)) as device:
        assert expected.items() <= device.status().items()


def test_a_lone_agent_notices_that_its_input_has_stopped(tmp_path, processes):
    (tmp_path / "log.csv").write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b, _ in samples(100)))
    spec = SPEC | {"rounds": {"heartbeat": 1}}
    agent = processes.agent(agent_toml(tmp_path, {"kind": "follow", "path": "log.csv"}, spec=spec))
    agent.wait_for(r"WARNING finding at sample 100: the input has stopped")
