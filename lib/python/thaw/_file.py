"""Compressed files as file objects."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable
from typing import Any, Literal, Protocol, Unpack, overload

from thaw import _native
from thaw._buffer import Buffer
from thaw._client import Client, default_client, session_of
from thaw._errors import Error
from thaw._options import Format, Options, format_number
from thaw._session import Session

# Large enough for the daemon to give a long file to the GPU. A short one takes little memory.
_PIECE_SIZE = 8 << 20
_ROOM_PER_BYTE = 8
_LEAST_ROOM = 256 << 10
_MOST_ROOM = 64 << 20
_BUFFER_SIZE = 128 << 10

_NOTHING = memoryview(b"")


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


_File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | _Readable


class _Pass:
    """Decodes the source once, from where it stands to its end."""

    def __init__(self, source: _Readable, session: Session, params: _native.Params, format: int) -> None:
        self._stream = _native.open_stream(session.connection, params, format)
        self._allocate = session.allocate
        self._read = getattr(source, "read1", source.read)  # from a pipe, take what has come
        self._input = _NOTHING
        self._room = _LEAST_ROOM
        self._input_ended = self._call_again = self._finished = False

    def next_piece(self) -> memoryview:
        """Empty only at the end."""
        while not self._finished:
            if not (self._input or self._input_ended or self._call_again):
                self._input = memoryview(self._read(_PIECE_SIZE))
                self._input_ended = not self._input
                self._grow_room(len(self._input) * _ROOM_PER_BYTE)
            consumed, output, self._call_again, self._finished = _native.feed_stream(
                self._stream, self._input, self._input_ended, self._room, self._allocate, Buffer
            )
            self._input = self._input[consumed:]
            if self._call_again:
                self._grow_room(2 * self._room)
            if output:
                return memoryview(output)
        return _NOTHING

    def _grow_room(self, wanted: int) -> None:
        self._room = min(max(self._room, wanted), _MOST_ROOM)


class _Reader(io.RawIOBase):
    """Seeks as gzip's files do: forward by decoding, and back by starting again."""

    def __init__(self, source: Any, begin_pass: Callable[[], _Pass], cleanup: contextlib.ExitStack) -> None:
        self._cleanup = cleanup
        self._source = source
        self._start = source.tell() if hasattr(source, "seekable") and source.seekable() else None
        self._begin_pass = begin_pass
        self._pass = begin_pass()
        self._piece = _NOTHING  # decoded, and not read yet
        self._position = 0
        self._process = os.getpid()

    def close(self) -> None:
        super().close()
        self._piece = _NOTHING
        for holder_of_connection in ("_pass", "_begin_pass"):
            vars(self).pop(holder_of_connection, None)
        self._cleanup.close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._start is not None

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        with memoryview(buffer) as view, view.cast("B") as room:
            piece = self._take(len(room))
            room[: len(piece)] = piece
        return len(piece)

    def readall(self) -> bytes:
        whole = io.BytesIO()
        while piece := self._take(sys.maxsize):
            whole.write(piece)
        return whole.getvalue()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._check_process()
        if whence == io.SEEK_END:
            self._skip_to(sys.maxsize)
        elif whence not in (io.SEEK_SET, io.SEEK_CUR):
            raise ValueError(f"whence cannot be {whence}")
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < 0:
            raise ValueError(f"cannot seek to {target}")
        if target < self._position:
            fresh = self._begin_pass()
            self._source.seek(self._start)
            self._pass, self._piece, self._position = fresh, _NOTHING, 0
        self._skip_to(target)
        return self._position

    def _skip_to(self, target: int) -> None:
        while self._position < target and self._take(target - self._position):
            pass

    def _take(self, most: int) -> memoryview:
        if not self._piece:
            self._check_process()
            self._piece = _NOTHING  # frees its memory for the next one
            self._piece = self._pass.next_piece()
        taken, self._piece = self._piece[:most], self._piece[most:]
        self._position += len(taken)
        return taken

    def _check_process(self) -> None:
        """A child shares the source's offset with its parent, and must not move it."""
        if os.getpid() != self._process:
            raise Error("the file was opened before a fork; open it again", _native.E_DISCONNECTED, "DISCONNECTED")


@overload
def open(
    file: _File,
    mode: Literal["r", "rb"] = "rb",
    *,
    format: Format = "auto",
    client: Client | None = None,
    **options: Unpack[Options],
) -> io.BufferedReader: ...
@overload
def open(
    file: _File,
    mode: Literal["rt"],
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    format: Format = "auto",
    client: Client | None = None,
    **options: Unpack[Options],
) -> io.TextIOWrapper: ...
def open(
    file: _File,
    mode: str = "rb",
    *,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    format: Format = "auto",
    client: Client | None = None,
    **options: Unpack[Options],
) -> io.BufferedReader | io.TextIOWrapper:
    """Reads a compressed file of any length in bounded memory. `file` is a path, or a binary file that stays open."""
    if mode not in ("r", "rb", "rt"):
        raise ValueError(f"the mode cannot be {mode!r}; thaw only reads, in rb or rt")
    if mode != "rt" and (encoding, errors, newline) != (None, None, None):
        raise ValueError("encoding, errors and newline are for the mode rt")
    with contextlib.ExitStack() as cleanup:
        if isinstance(file, str | bytes | os.PathLike):
            file = cleanup.enter_context(builtins.open(file, "rb", buffering=0))
        elif not hasattr(file, "read"):
            raise TypeError(f"a path or a binary file is needed, not {type(file).__name__}")
        session = session_of(client or default_client())
        begin_pass = functools.partial(_Pass, file, session, session.params(**options), format_number(format))
        reader = _Reader(file, begin_pass, cleanup.pop_all())
    binary: io.BufferedReader = io.BufferedReader(reader, _BUFFER_SIZE)
    return io.TextIOWrapper(binary, io.text_encoding(encoding), errors, newline) if mode == "rt" else binary
