"""The topic tree under `driftbus/<fleet>/`, and the publications that travel on it."""

from dataclasses import dataclass
from typing import NamedTuple

NAME_PATTERN = r"^[A-Za-z0-9_-]{1,64}$"
"""Fleet and device names. Nothing in one can act as a topic separator or wildcard."""
NAME_RULE = "use 1 to 64 letters, digits, _ and -"

MAX_PAYLOAD = 16 * 2**20
"""Bytes in one message. The broker's `max_packet_size` must be a little larger."""


class Publication(NamedTuple):
    topic: str
    payload: bytes
    retain: bool = False

    @property
    def size(self) -> int:
        return len(self.topic) + len(self.payload)


@dataclass(frozen=True)
class Topics:
    """Builds the topics of one fleet. Pass "+" for any part to get a subscription filter."""

    fleet: str

    @property
    def root(self) -> str:
        return f"driftbus/{self.fleet}/"

    @property
    def spec(self) -> str:
        return f"{self.root}spec"

    @property
    def catalog(self) -> str:
        return f"{self.root}catalog"

    @property
    def coordinator(self) -> str:
        return f"{self.root}coordinator"

    def up(self, device: str, kind: str) -> str:
        return f"{self.root}up/{device}/{kind}"

    def down(self, device: str, kind: str) -> str:
        return f"{self.root}down/{device}/{kind}"

    def cluster(self, cluster: int | str, kind: str) -> str:
        return f"{self.root}clusters/{cluster}/{kind}"

    def library(self, cluster: int | str) -> str:
        return f"{self.root}library/{cluster}"

    def event(self, kind: str) -> str:
        return f"{self.root}events/{kind}"

    def split(self, topic: str) -> list[str]:
        """The levels of `topic` below this fleet's root; none if it lies elsewhere."""
        root = self.root
        return topic[len(root) :].split("/") if topic.startswith(root) else []
