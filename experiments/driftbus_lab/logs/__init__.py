"""From a user's log files to the streams of a fleet, through the agent's own reader and encoder.

The files are read up to three times: for the kind of each column (`kinds`), for the classes and
categories (`survey`), and for the samples (`loading`). Only names and word lists come from looking
ahead. Values are encoded row by row, as a device would.
"""

from driftbus_lab.logs.loading import Logs, load_logs
from driftbus_lab.logs.request import Request

__all__ = ["Logs", "Request", "load_logs"]
