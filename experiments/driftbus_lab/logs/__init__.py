"""From a user's log files to the streams of a fleet, through the agent's own reader and encoder.

The files are read several times: for which columns hold numbers (`kinds`), for the classes and
categories (`survey`), and for the samples (`loading`). Only names, word lists and which columns
are angles, counters or settings (`recognition`) come from looking ahead. Values are encoded row by
row, as a device would.
"""

from driftbus_lab.logs.loading import Logs, load_logs
from driftbus_lab.logs.request import Request

__all__ = ["Logs", "Request", "load_logs"]
