"""Keeps the evidence folder up to date with the monitor, and answers requests from it.

All that is decided is decided in memory, on the event loop. Only the writer's thread touches the
disk. What cannot be written waits in memory, under the same bound.
"""

import asyncio
import logging
import time
from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial

import numpy as np

from driftbus_agent.config import AgentConfig
from driftbus_agent.core.agent import Agent
from driftbus_agent.monitor.evidence import Evidence
from driftbus_agent.monitor.journal import aged
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_agent.storage.evidence_folder import Entry, EvidenceFolder
from driftbus_agent.storage.state_dir import EVIDENCE
from driftbus_shared import evidence
from driftbus_shared import messages as m
from driftbus_shared.findings import Finding, Numbered, Symptom, dated
from driftbus_shared.spec import DataSpec
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)

_INTERVAL = 1.0
_AFTER_FAILURE = 10.0
_MOST_REQUESTS = 16
_MOST_NUMBERS = 8

_Key = tuple[Symptom, int]


class EvidenceKeeper:
    def __init__(self, config: AgentConfig, writer: Executor) -> None:
        self._settings, self._device, self._writer = config.evidence, config.device, writer
        self._folder = EvidenceFolder(config.state_dir / EVIDENCE)
        self._failures = Tally(log, "cannot keep evidence; predictions go on")
        self._agent: Agent | None = None
        self._entries: dict[int, Entry] = {}
        """By local number, oldest first."""
        self._newest: dict[_Key, int] = {}
        self._sizes: dict[int, int] = {}
        self._unwritten: dict[int, Entry | None] = {}
        self._unwritten_readings: dict[int, bytes] = {}
        self._requests: asyncio.Queue[tuple[SamplePipeline, m.GetEvidence]]
        self._requests = asyncio.Queue(_MOST_REQUESTS)
        self._keeps = self._settings.keep
        try:
            self._load() if self._keeps else self._folder.remove()
        except OSError as error:
            self._keeps = False  # It could give a local number twice, and hold no bound.
            log.error("cannot use %s, so no evidence is kept: %s", error.filename, error.strerror)

    def follow(self, pipeline: SamplePipeline) -> None:
        """From now on, keep the evidence of its present core, in place of any earlier one."""
        if not self._keeps:
            return
        self._collect(last=True)
        self._agent = agent = pipeline.agent
        agent.outbox.exit.shares_evidence = self._settings.share
        agent.evidence.on_numbers = self._take_numbers
        agent.evidence.on_request = partial(self._take_request, pipeline)
        agent.monitor.journal.on_close = self._on_close
        for finding in agent.monitor.journal.closed:
            self._on_close(finding)

    async def run(self) -> None:
        """Until cancelled."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._answer_requests())
            while True:
                await asyncio.sleep(_INTERVAL)
                self._collect()
                if self._unwritten and not await self._save():
                    await asyncio.sleep(_AFTER_FAILURE)

    def close(self) -> None:
        """Evidence that is still growing is kept as far as it has come."""
        self._collect(last=True)
        if self._unwritten:
            self._writer.submit(self._write, self._unwritten, self._unwritten_readings).result()

    # Following the monitor and the coordinator

    def _collect(self, *, last: bool = False) -> None:
        if not (agent := self._agent):
            return
        for one in agent.monitor.take_evidence(last=last):
            packed = evidence.pack(_readings(one, agent.spec.data))
            entry = self._entry_of(one.finding)
            if entry is None or entry.stream != agent.stream or _other_time(entry, one.finding):
                entry = self._add(agent, one.finding)
            self._unwritten_readings[entry.local] = packed
            self._put(entry, rows=len(one.rows.number), size=len(packed))
        lasting = set()
        for finding in agent.monitor.journal.open.values():
            if entry := self._entry_of(finding):
                if not entry.open or entry.stream != agent.stream:  # Taken up after a crash.
                    reopened = entry.finding.model_copy(update={"closed": None})
                    self._put(entry, open=True, stream=agent.stream, finding=reopened)
            elif _key(finding) not in self._newest:
                entry = self._add(agent, finding)
            lasting.add(entry and entry.local)
        for entry in [e for e in self._entries.values() if e.open and e.local not in lasting]:
            self._put(entry, open=False)
        self._make_room(agent)

    def _on_close(self, finding: Finding) -> None:
        """The journal forgets a closed finding as soon as it is reported."""
        assert self._agent
        self._collect()
        known = _key(finding) in self._newest
        entry = self._entry_of(finding) if known else self._add(self._agent, finding)
        if entry and not entry.finding.closed:
            closed = {"closed": _with_times(self._agent, finding).closed}
            self._put(entry, open=False, finding=entry.finding.model_copy(update=closed))

    def _take_numbers(self, epoch: int, numbers: Sequence[Numbered]) -> None:
        """A new store gives numbers again, and then they mean its own findings."""
        self._collect()
        given: dict[tuple[int, Symptom, int], list[tuple[int, int]]] = {}
        for one in numbers:
            given.setdefault((one.stream, one.symptom, one.opened), []).append((epoch, one.number))
        taken = {one.number for one in numbers}
        for entry in reversed(list(self._entries.values())):
            kept = [(e, number) for e, number in entry.numbers if e == epoch or number not in taken]
            new = given.pop((entry.stream, *_key(entry.finding)), [])
            if (own := tuple(dict.fromkeys(kept + new))[-_MOST_NUMBERS:]) != entry.numbers:
                self._put(entry, numbers=own)

    def _take_request(self, pipeline: SamplePipeline, request: m.GetEvidence) -> None:
        if not self._requests.full():  # Otherwise the coordinator repeats it.
            self._requests.put_nowait((pipeline, request))

    async def _answer_requests(self) -> None:
        while True:
            pipeline, request = await self._requests.get()
            number, packed = (request.epoch, request.finding), None
            entries = reversed(self._entries.values())
            if entry := next((e for e in entries if number in e.numbers and e.size), None):
                packed = self._unwritten_readings.get(entry.local) or await asyncio.wrap_future(
                    self._writer.submit(self._read, entry)
                )
            if entry and packed:
                pipeline.agent.evidence.hand_over(request, packed, entry.rows)
            else:
                pipeline.agent.evidence.refuse(request, "gone")
            pipeline.flush()

    # The entries

    def _entry_of(self, finding: Finding) -> Entry | None:
        return self._entries.get(self._newest.get(_key(finding), 0))

    def _add(self, agent: Agent, finding: Finding) -> Entry:
        local = next(reversed(self._entries), 0) + 1
        finding = _with_times(agent, finding).model_copy(update={"closed": None})
        self._newest[_key(finding)] = local
        return self._put(
            Entry(device=self._device, local=local, stream=agent.stream, finding=finding)
        )

    def _put(self, entry: Entry, **changes: object) -> Entry:
        entry = entry.model_copy(update={"device": self._device, **changes})
        self._entries[entry.local] = self._unwritten[entry.local] = entry
        self._sizes[entry.local] = entry.on_disk()
        return entry

    def _make_room(self, agent: Agent) -> None:
        """The oldest closed ones go first. The newest stays, since the next local number follows
        from it. An open one that had to go is remembered, so that it is not added again."""
        excess = sum(self._sizes.values()) - self._settings.mib * 2**20
        if excess <= 0:
            return
        for entry in sorted(list(self._entries.values())[:-1], key=lambda entry: entry.open):
            if excess <= 0:
                break
            excess -= self._sizes.pop(entry.local)
            del self._entries[entry.local]
            self._unwritten[entry.local] = None
            self._unwritten_readings.pop(entry.local, None)
        lasting = set(map(_key, agent.monitor.journal.open.values()))
        self._newest = {
            key: local
            for key, local in self._newest.items()
            if local in self._entries or key in lasting
        }

    # The disk

    def _load(self) -> None:
        entries = self._folder.entries(self._device)
        self._folder.remove_leftovers(entries)
        for entry in entries:
            self._entries[entry.local], self._sizes[entry.local] = entry, entry.on_disk()
            self._newest[_key(entry.finding)] = entry.local

    async def _save(self) -> bool:
        entries, readings = dict(self._unwritten), dict(self._unwritten_readings)
        done = await asyncio.wrap_future(self._writer.submit(self._write, entries, readings))
        for local in done:
            if self._unwritten[local] is entries[local]:
                del self._unwritten[local]
                self._unwritten_readings.pop(local, None)
        return len(done) == len(entries)

    def _write(self, entries: dict[int, Entry | None], readings: dict[int, bytes]) -> list[int]:
        """What is None is removed, and that comes first, to make room. Gives those it has done."""
        done = []
        try:
            for local, entry in sorted(entries.items(), key=lambda pair: pair[1] is not None):
                if entry:
                    self._folder.write(entry, readings.get(local))
                else:
                    self._folder.drop(local)
                done.append(local)
        except OSError as error:
            self._failures.add("write", f"{self._folder.path}: {error.strerror}")
        return done

    def _read(self, entry: Entry) -> bytes | None:
        try:
            return self._folder.readings(entry)
        except OSError as error:
            self._failures.add("read", f"{error.filename}: {error.strerror}")
            return None


def _key(finding: Finding) -> _Key:
    return finding.symptom, finding.opened.index


def _other_time(entry: Entry, finding: Finding) -> bool:
    """After a crash, an index may come again with another row."""
    return finding.opened.time not in (None, entry.finding.opened.time)


def _with_times(agent: Agent, finding: Finding) -> Finding:
    return dated(aged(finding, agent.monitor.clock), time.time())


def _readings(found: Evidence, data: DataSpec) -> evidence.Readings:
    words = {}
    for name, read in zip(found.columns, found.rows.read.T.tolist(), strict=True):
        if listed := data.words(name):
            seen = set(read)
            words[name] = {str(at): word for at, word in enumerate(listed) if at in seen}
    return evidence.Readings(
        symptom=found.finding.symptom,
        since=found.finding.since.index,
        opened=found.finding.opened.index,
        columns=found.columns,
        words=words,
        cells=np.column_stack(found.rows).astype("<f8").tobytes(),
    )
