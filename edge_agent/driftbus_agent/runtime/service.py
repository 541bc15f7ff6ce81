"""The running agent: a pipeline, its link to the broker, and its checkpoints, on one event loop."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable

from driftbus_agent.config import AgentConfig
from driftbus_agent.core.agent import Agent
from driftbus_agent.learning.learners import Backend, load_backend
from driftbus_agent.runtime.checkpointer import Checkpointer
from driftbus_agent.runtime.connection import Connection, fetch_spec
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_agent.storage.state_dir import lock_state_dir
from driftbus_shared.broker import BrokerSettings
from driftbus_shared.errors import UserError, first_of
from driftbus_shared.messages import Up
from driftbus_shared.mqtt.link import Link
from driftbus_shared.sentences import ALONE, printable, unjudged_texts
from driftbus_shared.spec import FleetSpec

log = logging.getLogger(__name__)

_LINGER = 3.0
_RETRY = 0.5
_SLOW = 10.0


class AgentService:
    """`report` hears, in a few words, when the service starts a long wait or starts to predict.

    With `recorded`, the input is a finished file, so nobody is waiting for its first answer.
    """

    def __init__(
        self,
        config: AgentConfig,
        report: Callable[[str], None] = lambda state: None,
        *,
        recorded: bool = False,
    ) -> None:
        self._config = config
        self._report = report
        self._may_wait = recorded
        self._connection: Connection | None = None

    async def run(self, work: Callable[[SamplePipeline], Awaitable[None]]) -> None:
        """Keep a pipeline open for `work`, until that returns or this is cancelled. Then save."""
        if broker := self._config.broker:  # a wrong path should not pass for a broker that is away
            broker.secret()
            broker.tls_context()
        with lock_state_dir(self._config.state_dir):
            checkpointer, pipeline = Checkpointer(self._config), None
            try:
                pipeline = await self._open(checkpointer)
                async with asyncio.TaskGroup() as tasks:
                    chores = [tasks.create_task(checkpointer.keep(pipeline))]
                    chores.append(tasks.create_task(checkpointer.evidence.run()))
                    if broker:
                        chores.append(
                            tasks.create_task(self._connect(checkpointer, pipeline, broker))
                        )
                        await self._await_models(pipeline)
                    else:
                        chores.append(tasks.create_task(_keep_time(pipeline)))
                    await self._work(work, pipeline)
                    for chore in chores:
                        chore.cancel()
            except ExceptionGroup as group:
                raise first_of(group) from None
            finally:
                checkpointer.close(pipeline)
                if pipeline:
                    _log_the_end(pipeline)

    async def _await_models(self, pipeline: SamplePipeline) -> None:
        """A new device gives the fleet's models a moment to arrive, if its input is recorded or
        it has had to wait for its spec anyway."""
        if pipeline.agent.rows or not self._may_wait:
            return
        if source := self._config.input:
            pipeline.check_columns = source.check

        def supplied(link: Link, agent: Agent) -> bool:
            if not agent.task:
                return agent.outbox.welcomed
            membership = agent.membership
            lacking = membership.follows_library and not membership.cache.complete
            return not (membership.waiting or lacking)

        await self._briefly(supplied)

    async def _work(
        self, work: Callable[[SamplePipeline], Awaitable[None]], pipeline: SamplePipeline
    ) -> None:
        """An input that does not fit the cached spec may fit the one that the broker holds."""
        while True:
            data = pipeline.data
            try:
                await work(pipeline)
            except UserError:
                await self._linger(pipeline)
                if pipeline.data == data:
                    raise
            else:
                pipeline.agent.finish()
                pipeline.flush()
                return await self._linger(pipeline)

    async def _open(self, checkpointer: Checkpointer) -> SamplePipeline:
        config, known = self._config, checkpointer.known_spec()
        if config.broker is None:
            assert known, "load_config demands a broker or a spec file"
            log.info("there is no broker, so findings go to this log. %s", ALONE)
            alone = known.policy.model_copy(update={"name": "local"})
            return await self._start(checkpointer, known.model_copy(update={"policy": alone}))
        if known is None:
            waiting = f"waiting for the spec of fleet {config.fleet} from {config.broker.address}"
            log.info("%s", waiting)
            self._report(waiting)
            self._may_wait = True
            spec = await fetch_spec(config.broker, config.fleet, config.device)
        else:
            try:
                return await self._start(checkpointer, known)
            except UserError as error:  # The operator may have mended the spec since.
                try:
                    async with asyncio.timeout(_LINGER):
                        spec = await fetch_spec(config.broker, config.fleet, config.device)
                except TimeoutError:
                    raise error from None
        pipeline = await self._start(checkpointer, spec)
        checkpointer.cache_spec(spec)
        return pipeline

    async def _start(self, checkpointer: Checkpointer, spec: FleetSpec) -> SamplePipeline:
        pipeline = checkpointer.open_pipeline(spec, await self._backend(spec))
        policy = "local" if pipeline.agent.withholding else spec.policy.name
        if target := spec.data.target:
            job = f"predicts {target!r} under the policy {policy}"
        else:
            job = "only monitors, as the spec has no target"
        log.info("%s of fleet %s %s", self._config.device, spec.fleet, job)
        self._report("predicting" if target else "monitoring")
        return pipeline

    async def _backend(self, spec: FleetSpec) -> Backend | None:
        """Importing torch or compiling with numba can outlast systemd's patience with a start."""
        if not spec.data.target:
            return None
        learner = self._config.learner
        slow = asyncio.get_running_loop().call_later(_SLOW, self._say_loading)
        try:
            return await asyncio.to_thread(
                load_backend, learner.name, spec, learner.module, learner.options
            )
        finally:
            slow.cancel()

    def _say_loading(self) -> None:
        log.info("still loading the learner; numba compiles at its first start")
        if self._connection is None:
            self._report("loading the learner")

    async def _connect(
        self, checkpointer: Checkpointer, pipeline: SamplePipeline, broker: BrokerSettings
    ) -> None:
        """A connection for each core, and a new core for each spec that the device can follow."""
        while True:
            offered = asyncio.Event()
            self._connection = Connection(pipeline.agent, broker, on_spec=offered.set)
            pipeline.flush = self._connection.flush
            async with asyncio.TaskGroup() as tasks:
                running = tasks.create_task(self._connection.run())
                await self._follow(checkpointer, pipeline, offered)
                running.cancel()

    async def _follow(
        self, checkpointer: Checkpointer, pipeline: SamplePipeline, offered: asyncio.Event
    ) -> None:
        """Return once another spec is taken up. One that was refused is tried again whenever the
        input opens another table, which may have the columns that it needs."""
        tried = None
        while True:
            behind = pipeline.agent.published_spec != pipeline.agent.spec
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RETRY if behind else None):
                    await offered.wait()
            offered.clear()
            spec = pipeline.agent.published_spec
            if spec == pipeline.agent.spec or tried == (spec, pipeline.check_columns):
                continue
            tried = spec, pipeline.check_columns
            try:
                pipeline.check_columns(spec.data)
                return checkpointer.change_spec(pipeline, spec, await self._backend(spec))
            except UserError as error:
                log.error("cannot follow the fleet's new spec, and keeps the old one: %s", error)

    async def _linger(self, pipeline: SamplePipeline) -> None:
        """The input has ended. Give a reachable coordinator a moment to hear and be heard."""
        data = pipeline.data

        def done(link: Link, agent: Agent) -> bool:
            heard = agent.outbox.welcomed and link.idle and not agent.outbox.open(Up)
            return pipeline.data != data or (heard and agent.published_spec == agent.spec)

        await self._briefly(done)

    async def _briefly(self, until: Callable[[Link, Agent], bool]) -> None:
        """Wait, but not for long, and not for a broker that is away."""
        deadline = time.monotonic() + _LINGER
        while self._config.broker and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
            if (c := self._connection) and (c.link.problem or until(c.link, c.agent)):
                return


async def _keep_time(pipeline: SamplePipeline) -> None:
    """Without a connection to do it. A silence, or a slow input's last rows, must be judged too."""
    while True:
        pipeline.agent.monitor.tick(time.monotonic())
        await asyncio.sleep(_RETRY)


def _log_the_end(pipeline: SamplePipeline) -> None:
    counts = (f"{key} {value}" for key, value in pipeline.counts().items() if value)
    log.info("stopped: %s", ", ".join(counts).replace("_", " "))
    for text in pipeline.losses.cells.texts():
        log.warning("%s", text)
    for text in unjudged_texts({pipeline.agent.device: pipeline.agent.monitor.unjudged()}):
        log.info("%s", printable(text))
