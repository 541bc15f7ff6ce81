"""Starts the core from the state directory, and keeps that directory up to date."""

import asyncio
import logging
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor

from driftbus_agent.config import AgentConfig
from driftbus_agent.core import Agent
from driftbus_agent.desk import Desk
from driftbus_agent.learners import Backend
from driftbus_agent.spec_file import read_spec, spec_bytes
from driftbus_agent.state import Checkpoint
from driftbus_agent.storage.checkpoint_file import Budget, Saved, pack, read_checkpoint
from driftbus_agent.storage.prediction_log import LogMark, PredictionLog
from driftbus_agent.storage.state_dir import CHECKPOINT, SPEC, set_aside
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically
from driftbus_shared.spec import FleetSpec
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)


class Keeper:
    """Files are written in order by one thread, since an SD card can take seconds to sync."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._path = config.state_dir / CHECKPOINT
        self._saved = read_checkpoint(self._path, config.fleet, config.device)
        size = self._path.stat().st_size if self._saved else 0
        self._budget = Budget(config.checkpoint, time.monotonic(), size)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="driftbus-disk")
        self._failures = Tally(log, "cannot save; predictions go on")
        self._failing = False
        self._written: tuple[int, int | None] = (0, None)

    def known_spec(self) -> FleetSpec | None:
        """The last spec that the broker gave, or else the one in the configured file."""
        config, cache = self._config, self._config.state_dir / SPEC
        if config.broker and cache.exists():
            try:
                if (cached := read_spec(cache)).fleet == config.fleet:
                    return cached
            except UserError as error:
                set_aside(cache, f"cannot be used ({error})")
        if config.spec is None:
            return None
        if (spec := read_spec(config.spec)).fleet != config.fleet:
            raise UserError(f"{config.spec} is the spec of fleet {spec.fleet}, not {config.fleet}")
        return spec

    def cache_spec(self, spec: FleetSpec) -> None:
        self._writer.submit(self._write, SPEC, spec_bytes(spec))

    def open_desk(self, spec: FleetSpec, backend: Backend) -> Desk:
        saved = self._saved
        problem = saved.core.problem(spec) if saved else None
        kept = None if problem else saved
        desk = Desk(self._agent(spec, backend, kept.core if kept else None), self._config.labels)
        self._open_log(desk, kept.log if kept else None)
        if problem:
            set_aside(self._path, f"does not fit the spec, as {problem}")
        desk.position = saved.position if saved else None
        self._saved = None
        self._written = _progress(desk)
        if kept:
            cluster = desk.agent.member.cluster
            where = "no cluster" if cluster is None else f"cluster {cluster}"
            log.info("resumed at sample %d, in %s", desk.agent.rows, where)
        return desk

    def change_spec(self, desk: Desk, spec: FleetSpec, backend: Backend) -> None:
        """Raises `UserError`, and changes nothing, if this device cannot follow `spec`."""
        current = desk.agent.checkpoint()
        problem = current.problem(spec)
        agent = self._agent(spec, backend, None if problem else current)
        if problem and desk.log:
            desk.log.close()
            self._open_log(desk, None)
        desk.take_over(agent)
        self.cache_spec(spec)
        if problem:
            log.warning("the spec has changed, and the model starts afresh: %s", problem)
        else:
            log.info("the spec has changed; the model is kept")

    async def keep(self, desk: Desk) -> None:
        """Until cancelled. A change of cluster is saved as soon as the budget allows."""
        while True:
            await asyncio.sleep(min(self._config.checkpoint.interval, 1.0))
            desk.announce()
            if desk.log:
                desk.log.flush()
            moved = desk.agent.member.cluster != self._written[1]
            if self._behind(desk) and self._budget.allows(time.monotonic(), urgent=moved):
                await asyncio.shield(asyncio.wrap_future(self._checkpoint(desk)))

    def close(self, desk: Desk | None) -> None:
        """The last checkpoint, which does not wait for the budget."""
        if desk:
            if desk.log:
                desk.log.close()
            self._writer.submit(lambda: None).result()  # an earlier write may yet fail
            if self._behind(desk):
                self._checkpoint(desk).result()
        self._writer.shutdown()

    def _behind(self, desk: Desk) -> bool:
        return self._failing or _progress(desk) != self._written

    def _checkpoint(self, desk: Desk) -> Future[None]:
        saved = Saved(
            fleet=self._config.fleet,
            device=self._config.device,
            core=desk.agent.checkpoint(),
            position=desk.position,
            log=desk.log.mark() if desk.log else None,
        )
        content = pack(saved)
        self._written = _progress(desk)
        self._budget.charge(len(content), time.monotonic())
        if desk.log:
            self._writer.submit(desk.log.sync)
        return self._writer.submit(self._write, CHECKPOINT, content)

    def _write(self, name: str, content: bytes) -> None:
        path = self._config.state_dir / name
        try:
            write_atomically(path, content)
        except OSError as error:
            self._failing = True
            self._failures.add(name, f"{path}: {error.strerror}")
        else:
            if self._failing and name == CHECKPOINT:
                self._failing = False
                log.info("checkpoints are being saved again")

    def _agent(self, spec: FleetSpec, backend: Backend, checkpoint: Checkpoint | None) -> Agent:
        boot = secrets.randbits(48) + 1
        return Agent(spec, self._config.device, backend, boot=boot, checkpoint=checkpoint)

    def _open_log(self, desk: Desk, mark: LogMark | None) -> None:
        if path := self._config.output.log:
            desk.log = PredictionLog(path, self._config.device, mark)


def _progress(desk: Desk) -> tuple[int, int | None]:
    return desk.handled, desk.agent.member.cluster
