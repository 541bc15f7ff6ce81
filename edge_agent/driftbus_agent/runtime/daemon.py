"""The service as a process of its own: its input, its signals, and systemd."""

import asyncio
import contextlib
import logging
import signal

from driftbus_agent.config import AgentConfig
from driftbus_agent.inputs import Input
from driftbus_agent.runtime.notify import notify, watchdog_interval
from driftbus_agent.runtime.service import AgentService
from driftbus_agent.serving.answer_stream import AnswerStream
from driftbus_agent.serving.losses import Losses
from driftbus_agent.serving.pipeline import SamplePipeline
from driftbus_shared.errors import UserError

log = logging.getLogger(__name__)


async def run_daemon(config: AgentConfig, source: Input) -> None:
    """Until the input ends, the reader of the answers goes, or SIGTERM or SIGINT comes.

    Raises `UserError` after a run in which every record was rejected.
    """
    source.prepare()
    answers = AnswerStream(config.output.answers or source.default_answers)
    service = AgentService(
        config, lambda state: notify("READY=1", f"STATUS={state}"), recorded=source.kind == "file"
    )

    losses = Losses()

    async def work(pipeline: SamplePipeline) -> None:
        pipeline.losses = losses
        await source.run(pipeline, answers)
        await answers.written()

    running = asyncio.create_task(service.run(work))

    def stop() -> None:
        if not running.cancelling():  # a second signal must not cut the farewell short
            notify("STOPPING=1")
            running.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    with contextlib.closing(answers):
        interval = watchdog_interval()
        while not (await asyncio.wait([running], timeout=interval))[0]:
            notify("WATCHDOG=1")
    try:
        running.result()
    except asyncio.CancelledError:
        pass
    except BrokenPipeError:
        log.info("the reader of the answers has gone")
    if uselessness := losses.uselessness():
        raise UserError(uselessness)
