"""Lines are written in batches, and each is still whole or counted as lost."""

import errno
import os
import select

import pytest

from tokengap.export import line_writer
from tokengap.export.line_writer import LineWriter

LINES = [b"%099d\n" % number for number in range(300)]


@pytest.fixture
def writes(monkeypatch):
    sizes, write = [], os.write
    monkeypatch.setattr(line_writer.os, "write", lambda fd, data: sizes.append(len(data)) or write(fd, data))
    return sizes


def write_all(target):
    writer = LineWriter(target)
    writer.add(LINES)
    writer.close()
    return writer


def test_a_file_gets_many_lines_at_once(tmp_path, writes):
    write_all(str(tmp_path / "log"))
    assert (tmp_path / "log").read_bytes() == b"".join(LINES)
    assert len(writes) == 1


def test_a_pipe_gets_no_more_at_once_than_it_keeps_apart_from_other_writers(writes):
    reader, writer = os.pipe()
    write_all(writer)
    os.close(writer)
    with open(reader, "rb") as pipe:
        assert pipe.read() == b"".join(LINES)
    assert max(writes) == select.PIPE_BUF // 100 * 100


def test_a_disk_that_fills_within_a_batch_loses_only_the_lines_that_are_not_whole(tmp_path, monkeypatch):
    write = os.write

    def fill(fd, data):
        if not (room := 1050 - os.fstat(fd).st_size):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(fd, data[:room])

    monkeypatch.setattr(line_writer.os, "write", fill)
    assert write_all(str(tmp_path / "log")).dropped == 290
