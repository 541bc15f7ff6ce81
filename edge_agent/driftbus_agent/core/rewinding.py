"""Noticing that the device's state is older than what the coordinator knows of it.

A crash or an old disk image sets the count of samples back, so indices that have counted come
again. While the input gives the same samples again, those must not count. Once it gives new ones,
the device says so in a `hello`, and the coordinator lets its indices count from there.
"""

import logging
from collections.abc import Callable

from driftbus_agent.core.membership import DeviceMembership
from driftbus_agent.core.outbox import Outbox
from driftbus_agent.monitor.journal import Journal
from driftbus_shared import messages as m

log = logging.getLogger(__name__)


class Rewinder:
    """`rereading` is the input's to set, while an earlier run may have had the rows it gives."""

    def __init__(
        self,
        outbox: Outbox,
        hello: Callable[[m.Rewind], None],
        membership: DeviceMembership | None,
        journal: Journal,
        rows: int,
    ) -> None:
        self.rereading = False
        self._outbox, self._hello = outbox, hello
        self._membership = membership
        self._journal = journal
        self._in_common = rows
        """How many samples this run shares with the earlier ones."""
        self._reached: int | None = None
        """How many the coordinator knew of when it first answered, until that is dealt with."""
        self._unheard = set(journal.open)
        """What was open at the start, and the coordinator may have seen closed in a later state."""
        self._spent = 0
        self._asked: m.Up | None = None

    def catch_up(self, rows: int) -> None:
        """The samples from the index `rows` on are ones that no earlier run has had."""
        self.rereading, self._in_common = False, rows

    def receive(self, message: m.Message, rows: int) -> None:
        """Take any message that is for this device, after the membership has."""
        if message.epoch != self._outbox.epoch or not isinstance(message, m.Assignment | m.Receipt):
            return
        self._spent = message.spent
        if isinstance(message, m.Assignment) and self._reached is None:
            self._reached = max(message.spent, message.rows)
            self._unheard -= {finding.symptom for finding in message.findings}
        asked, membership = self._asked, self._membership
        if membership and isinstance(asked, m.Hello) and asked.rewind and message.seq == asked.seq:
            membership.count_from(max(message.spent, asked.rewind.index))
        self._outbox.rewinding |= self._due(rows)  # A poll may come before the next tick.

    def tick(self, rows: int) -> None:
        """A rewind makes the coordinator forget which findings it has seen closed. So it waits
        until no closed one is left to report, which would then open and close a second time."""
        outbox, reached = self._outbox, self._reached or 0
        if self._unheard:
            self._unheard &= self._journal.open.keys()
        due = self._due(rows)
        if due and not (self._journal.closed or outbox.open(m.Hello)):
            if self._behind(rows):
                log.warning(
                    "this device's state is older than the coordinator's record of it, as after a "
                    "crash or a restored image: it had come to sample %d, and counts on from %d",
                    *(max(reached, self._spent), rows),
                )
            self._reached, self._unheard = 0, set()
            self._hello(m.Rewind(index=rows, spent=self._spent))
            (self._asked,) = outbox.open(m.Hello)
        outbox.rewinding = due or self._asked in outbox.open(m.Hello)

    def _behind(self, rows: int) -> bool:
        spent = max(self._spent, self._membership.spent if self._membership else 0)
        return (self._reached or 0) > self._in_common or spent > rows

    def _due(self, rows: int) -> bool:
        unheard = bool(self._unheard) and self._reached is not None
        return not self.rereading and (unheard or self._behind(rows))
