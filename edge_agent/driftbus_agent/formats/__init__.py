"""The one reader of logs, for the agent and the lab: CSV, JSON Lines and ARFF, plain or gzipped.

    with read_table(path, ReadOptions(), Columns.of(spec.data)) as table:
        for row in table:
            if row.problem:
                log.warning("%s", row.problem)  # names the file, the line and the column
            else:
                x, y = encoder.readings(row.values), encoder.label(row.values.get(target))

Bytes become lines (`lines`), lines become cells (`delimited`, `json_lines`), the header is the line
that names the wanted columns (`header`), and cells become values (`fields`, `numbers`,
`times`). What gateways send over MQTT and HTTP is read in `messages`.
"""

from driftbus_agent.formats.fields import Row
from driftbus_agent.formats.options import Columns, ReadOptions
from driftbus_agent.formats.table import Table, read_table

__all__ = ["Columns", "ReadOptions", "Row", "Table", "read_table"]
