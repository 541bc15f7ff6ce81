"""Receivers on loopback, and a coordinator with alerts on a clock that the test moves."""

import json
import shutil
import threading
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from driftbus_coordinator.alerts.service import AlertService
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.records import OUTBOX, ROUTES
from driftbus_shared import messages as m
from driftbus_shared.spec import FleetSpec
from tests.observe.kit import FLEET, Clock, Script, new_service
from tests.processes import free_port

PROGRAMS = ("prometheus-alertmanager", "alertmanager")
SECRET = "s3cr3t-token"
SPEC = FleetSpec(**FLEET | {"rounds": FLEET["rounds"] | {"heartbeat": 20.0}})


class Receiver:
    """Down until it is started. `answer` gives the status for a body, and may block.

    An error is answered with `headers`.
    """

    def __init__(self):
        self.port, self.bodies, self.attempts = free_port(), [], 0
        self.url = f"http://127.0.0.1:{self.port}/hook/{SECRET}"
        self.answer = lambda body: 200
        self.headers, self._server = {}, None

    def start(self):
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                receiver.attempts += 1
                if (status := receiver.answer(body)) == 200:
                    receiver.bodies.append(body)
                self.send_response(status)
                for header in receiver.headers.items() if status != 200 else ():
                    self.send_header(*header)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self._server.block_on_close = False
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self):
        if self._server:
            self._server.shutdown()
            self._server.server_close()


class Alertmanager:
    """It passes what it is told on to `hook`, at once."""

    def __init__(self, folder, hook):
        if not (program := next(filter(None, map(shutil.which, PROGRAMS)), None)):
            pytest.skip("Alertmanager is not installed (apt install prometheus-alertmanager)")
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        settings = {
            "route": {"receiver": "hook", "group_wait": "0s", "group_interval": "1s"},
            "receivers": [{"name": "hook", "webhook_configs": [{"url": hook}]}],
        }
        (folder / "alertmanager.yml").write_text(json.dumps(settings))
        self.command = (
            program,
            f"--config.file={folder / 'alertmanager.yml'}",
            f"--storage.path={folder / 'alertmanager'}",
            f"--web.listen-address={address}",
            "--cluster.listen-address=",
        )

    def firing(self):
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts") as answer:
            return json.load(answer)


class Watch:
    """`alerts` are keys of `[alerts]`. Nothing is sent unless the test runs `self.alerts`."""

    def __init__(self, store=None, clock=None, **alerts):
        self.clock = clock or Clock(1_700_000_000.0)
        self.service = new_service(store=store, spec=SPEC, clock=self.clock)
        self.core, self.script = self.service.coordinator.core, Script(self.service)
        self.fleet = self.core.fleet
        self.alerts = AlertService(self.service, AlertSettings(**alerts))

    def wait(self, seconds, *alive):
        """Let time pass, with a heartbeat from each of `alive` every ten seconds."""
        for _ in range(seconds // 10):
            self.clock.now += 10
            for name in alive:
                self.script.send(name, m.Heartbeat, cluster=self.fleet.state.devices[name].cluster)
            self.alerts.check()

    def queued(self, route="webhook"):
        store = self.service.coordinator.store
        ids = [
            id for id, record in store.records(ROUTES).items() if record.get("name", id) == route
        ]
        return [
            entry["alert"] for id in ids for entry in store.records(OUTBOX.of_route(id)).values()
        ]

    def told(self, route="webhook"):
        return [(alert["state"], alert["kind"], alert["device"]) for alert in self.queued(route)]
