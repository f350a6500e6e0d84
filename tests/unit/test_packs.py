"""Deltas and packs, checked against dulwich's own reader and writer."""

import io
import tempfile

import pytest
from dulwich.object_format import DEFAULT_OBJECT_FORMAT
from dulwich.objects import Blob
from dulwich.pack import apply_delta, write_pack_objects
from hypothesis import given
from hypothesis import strategies as st

from session_sync.errors.exceptions import CorruptError, TooLargeError
from session_sync.git.network.mirror import Mirror
from session_sync.git.objects import BLOB, make_delta, object_id
from session_sync.git.pack import make_entry, open_entry

pieces = st.binary(max_size=300)


@given(pieces, pieces, pieces, pieces)
def test_a_delta_gives_the_new_content_and_costs_what_changed(head, old, new, tail):
    delta = make_delta(head + old + tail, head + new + tail)
    assert b"".join(apply_delta(head + old + tail, delta)) == head + new + tail
    assert len(delta) <= len(new) + 24


def test_a_delta_copies_more_than_one_instruction_can():
    old = bytes(17 << 20)
    assert b"".join(apply_delta(old, make_delta(old, old + b"more"))) == old + b"more"


@given(pieces)
def test_an_entry_opens_again_and_has_gits_id(data):
    assert open_entry(make_entry(BLOB, data)) == (BLOB, data) and object_id(BLOB, data) == Blob.from_string(data).id


def pack_of(blobs):
    write_pack_objects((pack := io.BytesIO()).write, blobs, DEFAULT_OBJECT_FORMAT, deltify=True)
    return pack.getvalue()


def mirror_of(pack, folder, max_bytes=None):
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(pack)
        (mirror := Mirror(folder, max_bytes)).store_pack(file.fileno())
    return mirror


def test_a_pack_with_deltas_is_read(tmp_path):
    blobs = [Blob.from_string(b"".join(b"row %d\n" % row for row in range(rows))) for rows in (200, 210, 0, 190)]
    mirror = mirror_of(pack_of(blobs), tmp_path)
    assert [mirror.load(blob.id) for blob in blobs] == [(BLOB, blob.data) for blob in blobs]


def test_a_pack_that_is_cut_short_or_too_large_is_refused(tmp_path):
    pack = pack_of([Blob.from_string(bytes(range(256)) * 9)])
    for length in range(12, len(pack) - 24, 7):
        with pytest.raises(CorruptError):
            mirror_of(pack[:length], tmp_path)
    with pytest.raises(TooLargeError):
        mirror_of(pack, tmp_path, 1000)
