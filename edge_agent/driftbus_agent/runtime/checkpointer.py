"""Starts the core from the state directory, and keeps that directory up to date."""

import asyncio
import logging
import secrets
import time
from concurrent.futures import Future, ThreadPoolExecutor

from driftbus_agent.config import AgentConfig
from driftbus_agent.core.agent import Agent
from driftbus_agent.core.checkpoint import Checkpoint
from driftbus_agent.learning.learners import Backend
from driftbus_agent.runtime.evidence_keeper import EvidenceKeeper
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_agent.serving.prediction_conversion import PredictionConversion
from driftbus_agent.storage.checkpoint_file import Budget, Saved, pack, read_checkpoint
from driftbus_agent.storage.prediction_log import LogMark, PredictionLog
from driftbus_agent.storage.spec_file import read_spec, spec_bytes
from driftbus_agent.storage.state_dir import BUDGET, CHECKPOINT, SPEC, WAITING, set_aside
from driftbus_agent.storage.waiting_file import WaitingFile, count_in
from driftbus_shared import migration
from driftbus_shared.errors import UserError
from driftbus_shared.files import write_atomically
from driftbus_shared.spec import DataSpec, FleetSpec
from driftbus_shared.tally import Tally

log = logging.getLogger(__name__)


class Checkpointer:
    """Files are written in order by one thread, since an SD card can take seconds to sync."""

    def __init__(self, config: AgentConfig) -> None:
        self._config = config
        self._path = config.state_dir / CHECKPOINT
        self._saved = read_checkpoint(self._path, config.fleet, config.device)
        size = self._path.stat().st_size if self._saved else 0
        marks = read_checkpoint(config.state_dir / BUDGET, config.fleet, config.device)
        if _draws(marks) > _draws(self._saved):
            log.warning("the checkpoint is lost or old: going on from the last noised block")
            self._saved = marks
        self._budget = Budget(config.checkpoint, time.monotonic(), size)
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="driftbus-disk")
        self.evidence = EvidenceKeeper(config, self._writer)
        self._failures = Tally(log, "cannot save; predictions go on")
        self._log: PredictionLog | None = None
        self._waiting: WaitingFile | None = None
        self._saved_stream = self._saved.core.stream if self._saved else None
        self._failing = False
        self._written: tuple[int | None, ...] = ()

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

    def open_pipeline(self, spec: FleetSpec, backend: Backend | None) -> SamplePipeline:
        saved = self._saved
        problem = saved.core.problem(spec) if saved else None
        kept = None if problem else saved
        pipeline = SamplePipeline(
            self._agent(
                spec, backend, self._counting_on(saved) if saved else None, fits=not problem
            ),
            self._config.labels,
        )
        self._open_waiting(pipeline, kept.core.data if kept else None)
        self._open_log(pipeline, spec, kept.log if kept else None)
        if problem:
            set_aside(self._path, f"does not fit the spec, as {problem}")
        pipeline.position = saved.position if saved else None
        self.evidence.follow(pipeline)
        self._saved = None
        self._written = _progress(pipeline)
        if kept:
            cluster = pipeline.agent.cluster
            where = ", in no cluster" if cluster is None else f", in cluster {cluster}"
            log.info("resumed at sample %d%s", pipeline.agent.rows, where * bool(spec.data.target))
            if kept.core.task and not spec.data.target:
                log.warning("the spec has no target any more, so the model is dropped")
            elif kept.core.task and migration.needed(kept.core.data, spec.data):
                changes = migration.changes(kept.core.data, spec.data)
                log.info("the spec has changed; the model is kept, %s", changes)
        return pipeline

    def change_spec(
        self, pipeline: SamplePipeline, spec: FleetSpec, backend: Backend | None
    ) -> None:
        """Raises `UserError`, and changes nothing, if this device cannot follow `spec`."""
        current = pipeline.agent.checkpoint()
        problem = current.problem(spec)
        agent = self._agent(spec, backend, current, fits=not problem)
        afresh = problem or current.data.target != spec.data.target
        if self._waiting or afresh:
            self._close_waiting(pipeline)
        conversion = PredictionConversion(current.data, pipeline.agent.spec.policy.name, spec)
        for served in pipeline.waiting:  # With no file, they go on waiting in memory.
            if served.prediction:
                usual = agent.membership.live.scaling.mean
                served.prediction = conversion.convert(served.prediction, usual)
        if afresh:
            if self._log:
                self._log.close()
            self._open_log(pipeline, spec, None)
        pipeline.take_over(agent)
        self.evidence.follow(pipeline)
        self._open_waiting(pipeline)
        self.cache_spec(spec)
        if problem:
            log.warning("the spec has changed, and the model starts afresh: %s", problem)
        elif afresh or not spec.data.target:
            job = f"predicts {spec.data.target!r}" if spec.data.target else "has no model"
            log.info("the spec has changed; the device %s, and monitors as before", job)
        elif migration.needed(current.data, spec.data):
            changes = migration.changes(current.data, spec.data)
            log.info("the spec has changed; the model is kept, %s", changes)
        else:
            log.info("the spec has changed; the model is kept")

    async def keep(self, pipeline: SamplePipeline) -> None:
        """Until cancelled. A move or a finding is saved as soon as the budget allows."""
        while True:
            await asyncio.sleep(min(self._config.checkpoint.interval, 1.0))
            pipeline.announce()
            if self._log:
                self._log.flush()
            urgent = _progress(pipeline)[1:] != self._written[1:] or _unsaved_noise(pipeline)
            due = self._behind(pipeline) and self._budget.allows(time.monotonic(), urgent=urgent)
            if self._waiting:
                pipeline.waiting.copy_lasting()
                self._waiting.flush()
                # The file is of no use without a checkpoint of the same count of samples.
                due |= self._waiting.used and self._saved_stream != pipeline.agent.stream
            if due:
                await asyncio.shield(asyncio.wrap_future(self._checkpoint(pipeline)))

    def close(self, pipeline: SamplePipeline | None) -> None:
        """The last checkpoint, which does not wait for the budget."""
        if pipeline:
            self._close_waiting(pipeline)
            if self._log:
                self._log.close()
            self._writer.submit(lambda: None).result()  # an earlier write may yet fail
            if self._behind(pipeline):
                self._checkpoint(pipeline).result()
            self.evidence.close()
        self._writer.shutdown()

    def _behind(self, pipeline: SamplePipeline) -> bool:
        return self._failing or _progress(pipeline) != self._written or _unsaved_noise(pipeline)

    def _checkpoint(self, pipeline: SamplePipeline) -> Future[None]:
        saved = Saved(
            fleet=self._config.fleet,
            device=self._config.device,
            core=pipeline.agent.checkpoint(),
            position=pipeline.position,
            log=self._log.mark() if self._log else None,
        )
        content = pack(saved)
        self._written, self._saved_stream = _progress(pipeline), saved.core.stream
        self._budget.charge(len(content), time.monotonic())
        if self._log:
            self._writer.submit(self._log.sync)
        noised = pipeline.agent.noised if _unsaved_noise(pipeline) else None

        def write() -> None:
            """`BUDGET` is a checkpoint without models, so that losing one rereads no noised row."""
            if self._write(CHECKPOINT, content) and noised and saved.core.budget:
                core = saved.core.model_copy(update={"task": None, "monitor": None, "sums": None})
                if self._write(BUDGET, pack(saved.model_copy(update={"core": core}))):
                    noised.stored(saved.core.budget)

        return self._writer.submit(write)

    def _write(self, name: str, content: bytes) -> bool:
        path = self._config.state_dir / name
        try:
            write_atomically(path, content)
        except OSError as error:
            self._failing = True
            self._failures.add(name, f"{path}: {error.strerror}")
            return False
        if self._failing and name == CHECKPOINT:
            self._failing = False
            log.info("checkpoints are being saved again")
        return True

    def _agent(
        self, spec: FleetSpec, backend: Backend | None, saved: Checkpoint | None, *, fits: bool
    ) -> Agent:
        """Of a checkpoint that does not fit, only the marks of the privacy budget are kept."""
        config, boot = self._config, secrets.randbits(48) + 1
        if saved and not fits:
            saved = Checkpoint(data=spec.data, epoch=0, stream=boot, rows=0, budget=saved.budget)
        demands = config.privacy if config.broker else None
        agent = Agent(spec, config.device, backend, boot=boot, checkpoint=saved, demands=demands)
        if agent.withholding:
            log.warning("this device shares nothing, and works alone: %s", agent.withholding)
        agent.monitor.journal.logs = True
        return agent

    def _counting_on(self, saved: Saved) -> Checkpoint:
        """Samples that came after the checkpoint and still wait keep their indices, unless the
        input gives their rows again."""
        config, core = self._config, saved.core
        if saved.position and config.input and config.input.kind in ("file", "follow"):
            return core
        rows = max(core.rows, count_in(config.state_dir / WAITING, core.stream))
        return core.model_copy(update={"rows": rows})

    def _open_waiting(self, pipeline: SamplePipeline, resumed: DataSpec | None = None) -> None:
        path, settings = self._config.state_dir / WAITING, self._config.labels
        self._waiting = None
        if settings.stored and pipeline.data.target:
            self._waiting = WaitingFile(path, settings, pipeline.agent, resumed)
        elif path.exists():
            path.unlink()
            why = "labels.stored is 0" if pipeline.data.target else "the spec has no target"
            log.info("%s, so %s is removed", why, path)
        pipeline.waiting.overflow = self._waiting

    def _close_waiting(self, pipeline: SamplePipeline) -> None:
        pipeline.waiting.spill()
        if self._waiting:
            self._waiting.close()

    def _open_log(self, pipeline: SamplePipeline, spec: FleetSpec, mark: LogMark | None) -> None:
        self._log = pipeline.on_served = None
        if (path := self._config.output.log) and not spec.data.target:
            log.warning("output.log is not written: without a target there are no predictions")
        elif path:
            self._log = PredictionLog(path, self._config.device, mark)
            pipeline.on_served = self._log.add


def _draws(saved: Saved | None) -> int:
    return saved.core.budget.draws if saved and saved.core.budget else 0


def _unsaved_noise(pipeline: SamplePipeline) -> bool:
    return bool(pipeline.agent.noised and pipeline.agent.noised.unsaved)


def _progress(pipeline: SamplePipeline) -> tuple[int | None, ...]:
    agent = pipeline.agent
    return pipeline.handled, agent.cluster, agent.monitor.journal.revision, agent.sums.revision
