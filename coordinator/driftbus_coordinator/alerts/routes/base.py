"""What all routes have in common. A URL may hold a secret, so it is never shown or stored."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence

from driftbus_coordinator.alerts.message_text import MessageText
from driftbus_coordinator.core.effects import Event

TIMEOUT = 10.0


class Undelivered(Exception):
    """Its text never holds a URL, or anything else that a receiver may have echoed.

    `refused` says that the fault is this message's. `retry_after` is in seconds.
    """

    def __init__(self, why: str, *, refused: bool = False, retry_after: float = 0.0) -> None:
        super().__init__(why)
        self.refused, self.retry_after = refused, retry_after


class Route(ABC):
    """One receiver. From `storm` alerts on, those that it `groups` go as one message.

    A receiver that `reminds` people of open alerts does its own grouping.

    `name` is for people, and follows the order in fleet.toml. `id` keys what is stored for the
    route, and follows its `address`. `server_id` stays the same if only a token or option changes.
    """

    kind: str
    """Its key in `[alerts]`."""
    storm = 2
    reminds = False

    def __init__(self, name: str, text: MessageText, address: str, server: str) -> None:
        self.name, self._text = name, text
        self.id, self.server_id = self._digest(address), self._digest(server)

    def groups(self, alert: Event) -> bool:
        return True

    @abstractmethod
    async def send(self, alerts: Sequence[Event]) -> None:
        """Deliver one message, or raise `Undelivered`."""

    async def closings_due(self, open_alerts: Sequence[Event]) -> list[Event]:
        """Closing messages for what the receiver wrongly shows as open, if it can be asked."""
        return []

    def _digest(self, secret: str) -> str:
        """A slow hash, since a password in a URL may be short. Stored keys depend on it."""
        salt = f"driftbus {self.kind}".encode()
        return hashlib.pbkdf2_hmac("sha256", secret.encode(), salt, 50_000, 8).hex()
