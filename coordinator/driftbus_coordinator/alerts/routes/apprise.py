"""Alerts as plain text, for the services of Apprise.

Apprise gives one verdict for all the channels or addresses of a URL. So each becomes a route of its
own, and one that fails neither delays the others nor makes them get a message twice.
"""

import asyncio
import concurrent.futures
import contextlib
import logging
import threading
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.alerts.routes.base import TIMEOUT, Route, Undelivered
from driftbus_coordinator.core.effects import Event
from driftbus_shared.errors import UserError

if TYPE_CHECKING:
    import apprise


class Apprise(Route):
    kind = "apprise"

    def __init__(
        self, name: str, text: MessageText, address: str, server: str, service: "apprise.Apprise"
    ) -> None:
        super().__init__(name, text, address, server)
        self._service = service
        self._call: concurrent.futures.Future[bool] | None = None

    async def send(self, alerts: Sequence[Event]) -> None:
        """Apprise blocks, so it gets a thread, of the kind that cannot hold up a shutdown."""
        if self._call and not self._call.done():
            raise Undelivered("the service has not answered an earlier message")
        over = all(alert.get("state") == "closed" for alert in alerts)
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


def apprise_routes(name: str, urls: str, text: MessageText) -> list[Route]:
    """The routes of one entry in fleet.toml. If there are several, they are `name/1`, `name/2`."""
    import apprise  # It loads over a hundred services.
    from apprise.utils.parse import parse_urls

    for library in ("apprise", "urllib3"):  # They quote the URL, at any level.
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
    if not apprise.Apprise().add(urls):
        raise UserError(
            f"alerts.apprise: Apprise cannot use the URL of the route {name}. "
            "`apprise --details` gives the form for each service"
        )
    parts = [(url, *part) for url in parse_urls(urls) for part in _by_target(url)]
    return [
        Apprise(
            f"{name}/{number}" if len(parts) > 1 else name,
            text,
            address=f"{url} {target}",
            # Many services have a token where the host would be.
            server=f"{url.partition(':')[0]} {service.port} {target}",
            service=apprise.Apprise(service),
        )
        for number, (url, target, service) in enumerate(parts, 1)
    ]


def _by_target(url: str) -> Iterator[tuple[str, Any]]:
    """Each target with a service that has no other. A service's length is the number of requests
    that it makes, so one that reaches all its targets with a single request stays whole."""
    from apprise import Apprise as Library
    from apprise.plugins import url_to_dict

    whole = Library.instantiate(url)
    listed = ",".join(map(str, url_to_dict(url).get("targets") or ()))
    targets = [target.strip() for target in listed.split(",")]
    parts = {
        target: Library.instantiate(url_to_dict(url) | {"targets": [target]})
        for target in filter(None, targets)
    }
    sizes = [len(part) for part in parts.values() if part]
    if whole and len(sizes) == len(parts) > 1 and sum(sizes) == len(whole):
        yield from parts.items()
    else:
        yield listed, whole
