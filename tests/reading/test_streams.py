"""A live stream is answered row by row, in bounded memory, and can be resumed."""

import io
import itertools
import tracemalloc
import zlib
from dataclasses import replace

import pytest

from driftbus_agent.formats import Columns, ReadOptions, read_table
from driftbus_shared.errors import UserError

COLUMNS = Columns(("speed", "fuel"))


class Live(io.RawIOBase):
    """Fails where a real stream would block."""

    def __init__(self, chunks):
        self._chunks = iter(chunks)

    def read(self, size=-1):
        chunk = next(self._chunks, None)
        assert chunk is not None, "the reader waits for more than it needs"
        return chunk


def flushed_gzip(data):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)


@pytest.mark.parametrize(
    ("data", "columns"),
    [
        (b"speed,fuel\n1.5,2\n", COLUMNS),
        (b"Title\rspeed;fuel\r1,5;2\r", COLUMNS),
        (b'{"speed": 1.5, "fuel": 2}\n', COLUMNS),
        (b"1.5,2\n", Columns(("1", "2"))),
        (flushed_gzip(b"speed,fuel\n1.5,2\n"), COLUMNS),
    ],
)
def test_the_first_row_does_not_wait_for_the_second(data, columns):
    row = next(iter(read_table(Live([data]), ReadOptions(), columns)))
    assert list(row.values.values()) == [1.5, 2]


@pytest.mark.parametrize("data", [b"sped,fuel\n1,2\n", b'{"sped": 1, "fuel": 2}\n'])
def test_a_misspelt_column_does_not_wait_either(data):
    with pytest.raises(UserError, match="Did you mean 'sped'"):
        read_table(Live([data]), ReadOptions(), COLUMNS)


def test_a_stray_quote_or_an_ambiguous_number_costs_only_its_row():
    rows = read_table(Live([b'speed;fuel\n"1;2\n1,234;2\n3;4\n']), ReadOptions(), COLUMNS)
    quote, ambiguous, good = itertools.islice(rows, 3)
    assert "quote" in quote.problem
    assert "input.decimal" in ambiguous.problem
    assert good.values == {"speed": 3, "fuel": 4}


def test_an_endless_line_is_reported_before_it_ends():
    chunks = itertools.chain([b"speed,fuel\n"], itertools.repeat(b"1" * 2**16, 20))
    assert "longer" in next(iter(read_table(Live(chunks), ReadOptions(), COLUMNS))).problem


def test_memory_does_not_grow_with_the_rows():
    def peak(chunks):
        stream = Live([b"speed,fuel\n", *[b"1.5,2\n" * 500] * chunks, b""])
        tracemalloc.start()
        try:
            assert sum(1 for _ in read_table(stream, ReadOptions(), COLUMNS)) == 500 * chunks
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(20) < 1.2 * peak(2)


@pytest.mark.parametrize("data", [b"2;1\n", b"speed;fuel\n1;2\n"])
def test_a_rotated_file_inherits_the_header_unless_it_has_one(data):
    columns = replace(COLUMNS, inherited=("fuel", "speed"))
    (row,) = read_table(io.BytesIO(data), ReadOptions(), columns)
    assert row.values == {"speed": 1, "fuel": 2}


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_the_first_accent_may_come_long_after_the_start(encoding):
    stream = Live([b"speed,state\n", b"1,ok\n" * 5000, "2,défaut €\n".encode(encoding), b""])
    *_, last = read_table(stream, ReadOptions(), Columns(("speed",), ("state",)))
    assert last.values == {"speed": 2, "state": "défaut €"}
