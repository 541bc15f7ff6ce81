"""One HTTP request to a receiver, with its failures in words that hold no secret."""

import contextlib
import email.utils
import os
import socket
import time
from collections.abc import AsyncIterator
from http import HTTPStatus

import aiohttp
from yarl import URL

from driftbus_coordinator.alerts.routes.base import TIMEOUT, Undelivered

_REFUSALS = (400, 413, 422)
"""Statuses that find fault with the message, where others say that the receiver is not ready."""


@contextlib.asynccontextmanager
async def request(
    method: str, url: URL, body: object = None
) -> AsyncIterator[aiohttp.ClientResponse]:
    """Raises `Undelivered` if there is no answer, or if the receiver asks for a pause."""
    try:
        async with (
            aiohttp.ClientSession(
                timeout=aiohttp.ClientTimeout(TIMEOUT), trust_env=True
            ) as session,
            session.request(method, url, json=body, allow_redirects=False) as answer,
        ):
            if answer.status in (HTTPStatus.TOO_MANY_REQUESTS, HTTPStatus.SERVICE_UNAVAILABLE):
                raise _failure(answer)
            yield answer
    except TimeoutError:
        raise Undelivered(f"no answer within {TIMEOUT:g} s") from None
    except aiohttp.ClientSSLError:
        raise Undelivered("TLS failed: is the receiver's certificate trusted here?") from None
    except aiohttp.ClientConnectorError as error:
        if isinstance(error.os_error, socket.gaierror):
            raise Undelivered("its host name is not known") from None
        raise Undelivered(f"cannot connect: {os.strerror(error.errno or 0).lower()}") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise Undelivered(f"the request failed ({type(error).__name__})") from None


async def post(url: URL, body: object) -> None:
    async with request("POST", url, body) as answer:
        if not 200 <= answer.status < 300:
            raise _failure(answer)


def receiver_time(answer: aiohttp.ClientResponse) -> float:
    """The receiver's clock, rounded down to the second. Ours, if it does not say."""
    return _parse_date(answer.headers.get("Date", "")) or time.time() // 1


def _failure(answer: aiohttp.ClientResponse) -> Undelivered:
    after = answer.headers.get("Retry-After", "")  # Seconds, or a date.
    return Undelivered(
        f"it answered with status {answer.status}",
        refused=answer.status in _REFUSALS,
        retry_after=float(after)
        if after.isdecimal()
        else _parse_date(after) - receiver_time(answer),
    )


def _parse_date(text: str) -> float:
    """0 for what is no date."""
    fields = email.utils.parsedate_tz(text)
    return email.utils.mktime_tz(fields) if fields else 0
