"""The stand-in for Mosquitto: `python -m driftbus_lab.amqtt_server HOST:PORT`. Loopback only."""

import asyncio
import logging
import sys

from amqtt.broker import Broker


async def serve(bind: str) -> None:
    anonymous = "amqtt.plugins.authentication.AnonymousAuthPlugin"
    broker = Broker(
        {
            "listeners": {"default": {"type": "tcp", "bind": bind}},
            "plugins": {anonymous: {"allow_anonymous": True}},
        }
    )
    await broker.start()
    print("amqtt running", flush=True)
    await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(sys.argv[1]))
