"""The receivers of alerts. A URL may hold a secret, so a route is only ever called by its name."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import aiohttp
from yarl import URL

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.settings import AlertSettings
from driftbus_coordinator.core.effects import Event
from driftbus_shared.errors import UserError

TIMEOUT = 10.0

_REFUSALS = (400, 413, 422)
"""Statuses that find fault with the message, where others say that the receiver is not ready."""
_LIFETIME = 7 * 86_400.0
"""Of an open alert in Alertmanager. It must not resolve by itself while the coordinator is down."""
_TEST_LIFETIME = 120.0


class Undelivered(Exception):
    """Its text never holds a URL, or anything else that a receiver may have echoed."""

    def __init__(self, why: str, *, refused: bool = False) -> None:
        super().__init__(why)
        self.refused = refused


class Route(ABC):
    """From `storm` alerts on, those that it `groups` go as one message.

    A receiver that `reminds` people of open alerts does its own grouping.
    """

    storm = 2
    reminds = False

    def __init__(self, name: str, url: str, text: MessageText) -> None:
        self.name, self._url, self._text = name, url, text

    def groups(self, alert: Event) -> bool:
        return True

    @abstractmethod
    async def send(self, alerts: Sequence[Event]) -> None:
        """Deliver one message, or raise `Undelivered`."""


class Webhook(Route):
    storm = 5

    def groups(self, alert: Event) -> bool:
        """Programs count on getting each finding's event as it is."""
        return bool(alert["type"] != "finding")

    async def send(self, alerts: Sequence[Event]) -> None:
        storm = {"type": "storm", "text": self._text.title(alerts), "alerts": alerts}
        await _post(URL(self._url), storm if len(alerts) > 1 else alerts[0])


class Alertmanager(Route):
    reminds = True

    async def send(self, alerts: Sequence[Event]) -> None:
        url = URL(self._url)
        path = url.path.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        await _post(url.with_path(path).with_query(url.query), [self._form(a) for a in alerts])

    def _form(self, alert: Event) -> dict[str, Any]:
        """Alertmanager judges by its own clock, so the times are never the data's."""
        kind, text, now = alert["kind"], self._text, time.time()
        labels = {
            "alertname": f"Driftbus{kind.title().replace('_', '')}",
            "severity": "critical" if kind == "broker_lost" else "warning",
            "fleet": text.fleet,
            **{key: alert.get(key) for key in ("kind", "device", "column", "finding")},
        }
        lifetime = _TEST_LIFETIME if kind == "test" else _LIFETIME
        return {
            "labels": {key: str(value) for key, value in labels.items() if value is not None},
            "annotations": {"summary": text.line(alert), "description": text.body([alert])},
            "startsAt": _iso(min(alert["time"], now - 1)),
            "endsAt": _iso(now + lifetime if alert["state"] == "open" else now - 0.5),
            "generatorURL": text.link(alert["device"]) or "",
        }


class Apprise(Route):
    def __init__(self, name: str, url: str, text: MessageText) -> None:
        import apprise  # It loads over a hundred services.

        super().__init__(name, url, text)
        for library in ("apprise", "urllib3"):  # Their warnings may quote the URL.
            logging.getLogger(library).propagate = False
        self._service = apprise.Apprise()
        self._call: concurrent.futures.Future[bool] | None = None
        if not self._service.add(url):
            raise UserError(
                f"alerts.apprise: Apprise cannot use the URL of the route {name}. "
                "`apprise --details` gives the form for each service"
            )

    async def send(self, alerts: Sequence[Event]) -> None:
        """Apprise blocks, so it gets a thread, of the kind that cannot hold up a shutdown."""
        if self._call and not self._call.done():
            raise Undelivered("the service has not answered an earlier message")
        over = all(alert["state"] == "closed" for alert in alerts)
        title, body = self._text.title(alerts), self._text.body(alerts)
        self._call = call = concurrent.futures.Future[bool]()
        call.set_running_or_notify_cancel()

        def notify() -> None:
            sent = False
            with contextlib.suppress(Exception):
                tone = "success" if over else "warning"
                sent = bool(self._service.notify(body, title, tone, body_format="text"))
            call.set_result(sent)

        threading.Thread(target=notify, name=self.name, daemon=True).start()
        with contextlib.suppress(TimeoutError):
            if await asyncio.wait_for(asyncio.wrap_future(call), 6 * TIMEOUT):
                return
        raise Undelivered("the service did not take it. `apprise -vv -b test URL` says why")


def routes_of(settings: AlertSettings, text: MessageText) -> list[Route]:
    """They are called `webhook`, `webhook-2`, and so on."""
    return [
        kind(f"{name}-{at + 1}" if at else name, url.get_secret_value().strip(), text)
        for name, kind, urls in (
            ("webhook", Webhook, settings.webhook),
            ("alertmanager", Alertmanager, settings.alertmanager),
            ("apprise", Apprise, settings.apprise),
        )
        for at, url in enumerate(urls)
    ]


async def _post(url: URL, body: object) -> None:
    patience = aiohttp.ClientTimeout(TIMEOUT)
    try:
        async with (
            aiohttp.ClientSession(timeout=patience, trust_env=True) as session,
            session.post(url, json=body, allow_redirects=False) as answer,
        ):
            status = answer.status
    except TimeoutError:
        raise Undelivered(f"no answer within {TIMEOUT:g} s") from None
    except aiohttp.ClientSSLError:
        raise Undelivered("TLS failed: is the receiver's certificate trusted here?") from None
    except aiohttp.ClientConnectorDNSError:
        raise Undelivered("its host name is not known") from None
    except aiohttp.ClientConnectorError as error:
        raise Undelivered(f"cannot connect: {os.strerror(error.errno or 0).lower()}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Undelivered(f"the request failed ({type(error).__name__})") from None
    if not 200 <= status < 300:
        raise Undelivered(f"it answered with status {status}", refused=status in _REFUSALS)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
