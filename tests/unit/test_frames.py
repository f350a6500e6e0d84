"""Where a log's whole frames end, however it was cut off."""

import itertools
import tempfile
from contextlib import contextmanager

import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

from session_sync.errors.exceptions import MalformedError
from session_sync.harness.format.frames import LogBytes

MAGIC = b"\x28\xb5\x2f\xfd"
rows = st.lists(st.sampled_from([b"a", b"b" * 300, MAGIC]), max_size=4).map(lambda parts: b"".join(parts) + b"\n")


@contextmanager
def opened(data, compressed=True):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(data)
        yield LogBytes(file.fileno(), compressed=compressed)


@given(st.lists(rows, min_size=1, max_size=6), st.integers(0, 40), st.integers(1, 99), st.booleans(), st.booleans())
def test_spans_end_with_the_last_whole_frame(written, lost, span, has_checksum, compressed):
    compress = zstandard.ZstdCompressor(write_checksum=has_checksum).compress if compressed else bytes
    frames = list(map(compress, written))
    data = b"".join(frames)[: -lost or None]
    whole = sum(end <= len(data) for end in itertools.accumulate(map(len, frames)))
    read, offset = [], 0
    with opened(data, compressed) as log:
        while (end := log.span_end(offset, span)) > offset:
            read += itertools.chain.from_iterable(log.rows(offset, end))
            offset = end
    assert read == written[:whole]


def test_rubbish_between_frames_is_refused_and_the_rows_around_it_can_be_saved():
    first, second = (zstandard.ZstdCompressor().compress(row) for row in (b"one\n", b"two\n"))
    with opened(first + b"rubbish" + second) as log:
        with pytest.raises(MalformedError):
            list(log.rows(0, log.span_end(0)))
        assert list(log.readable_rows()) == [b"one\n", b"two\n"]
