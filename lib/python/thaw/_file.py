"""Compressed files: as file objects, and whole."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any, Literal, Protocol, TypeVar, Unpack, cast, overload

from thaw import _native
from thaw._buffer import Buffer, Destination
from thaw._client import Client, default_client, session_of
from thaw._errors import Error
from thaw._options import Format, Options, format_number

_BUFFER_SIZE = 128 << 10

_Method = TypeVar("_Method", bound=Callable[..., Any])


class _Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


_File = str | bytes | os.PathLike[str] | os.PathLike[bytes] | _Readable


def _seek_function(file: Any) -> Callable[[int], object] | None:
    """Its offsets count from where the file stands now."""
    if not hasattr(file, "seek") or (hasattr(file, "seekable") and not file.seekable()):
        return None
    try:
        start = file.tell() if hasattr(file, "tell") else 0
    except OSError:
        return None
    return lambda offset: file.seek(start + offset)


def _name_of(file: object) -> str | bytes:
    name = getattr(file, "name", "")
    return name if isinstance(name, str | bytes) else ""


@contextlib.contextmanager
def _opened(file: _File) -> Iterator[tuple[Any, _native.Source]]:
    """libthaw reads a path's descriptor itself, on its threads."""
    if isinstance(file, str | bytes | os.PathLike):
        with builtins.open(os.fspath(file), "rb", buffering=0) as own:
            yield own, (os.fsencode(own.name), own.fileno(), None, None)
    elif hasattr(file, "read"):
        seek = _seek_function(file)
        read = file.read if seek else getattr(file, "read1", file.read)  # from a pipe, take what has come
        yield file, (os.fsencode(_name_of(file)), -1, read, seek)
    else:
        raise TypeError(f"a path or a binary file is needed, not {type(file).__name__}")


class _Raw(io.RawIOBase):
    mode = "rb"
    closed = False  # asked for each line; the inherited property is slow

    def __init__(self, reader: _native.Reader, file: Any, can_go_back: bool, cleanup: contextlib.ExitStack) -> None:
        self.reader = reader
        self.name = _name_of(file)
        self.can_go_back = can_go_back
        self._file = file
        self._cleanup = cleanup
        vars(self).update(readinto=reader.readinto, readall=reader.readall, tell=reader.tell)

    def close(self) -> None:
        self.reader.close()
        super().close()
        self.closed = True
        self._cleanup.close()

    def fileno(self) -> int:
        return int(self._file.fileno()) if hasattr(self._file, "fileno") else super().fileno()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True  # forward, at least

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            self.reader.seek(sys.maxsize)
        elif whence not in (io.SEEK_SET, io.SEEK_CUR):
            raise ValueError(f"whence cannot be {whence}")
        target = offset if whence == io.SEEK_SET else self.tell() + offset
        if target < 0:
            raise ValueError(f"cannot seek to {target}")
        if target < self.tell() and not self.can_go_back:
            raise io.UnsupportedOperation("cannot go back, since the source cannot seek")
        return self.reader.seek(target)


def _guarded(method: _Method) -> _Method:
    """A signal's exception can come after a read has taken its bytes, and before it has returned them."""

    @functools.wraps(method)
    def guard(self: _Binary | _Text, /, *arguments: object) -> object:
        try:
            return method(self, *arguments)
        except BaseException as error:
            self._note_failure(type(error))
            raise

    return cast(_Method, guard)


class _Binary(io.BufferedReader):
    raw: _Raw

    read = _guarded(io.BufferedReader.read)
    read1 = _guarded(io.BufferedReader.read1)
    readinto = _guarded(io.BufferedReader.readinto)
    readinto1 = _guarded(io.BufferedReader.readinto1)
    readlines = _guarded(io.BufferedReader.readlines)

    def seekable(self) -> bool:
        return self.raw.can_go_back

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return super().seek(offset, whence)  # gzip's takes keywords

    def rewind(self) -> None:
        self.seek(0)

    def _note_failure(self, kind: type[BaseException]) -> None:
        """thaw's own errors repeat by themselves. After any other, what is buffered goes too: it follows the gap."""
        if issubclass(kind, (Error, TypeError)):
            return
        self.raw.reader.spoil()
        with contextlib.suppress(Error, ValueError):
            io.BufferedReader.read(self, _BUFFER_SIZE + 1)


class _Text(_native.Lines, io.TextIOWrapper):
    buffer: _Binary
    closed = False  # asked for each line, and so not through the layers below

    _read_line = io.TextIOWrapper.readline
    read = _guarded(io.TextIOWrapper.read)
    readline = _guarded(io.TextIOWrapper.readline)
    readlines = cast(Any, _guarded(io.TextIOWrapper.readlines))

    def close(self) -> None:
        if not self.closed:
            super().close()
        self.closed = True

    def detach(self) -> Any:
        buffer = super().detach()
        self.closed = True
        return buffer

    def _note_failure(self, kind: type[BaseException]) -> None:
        if issubclass(kind, (Error, TypeError)):
            return
        self.buffer._note_failure(kind)
        with contextlib.suppress(Error, ValueError):
            while io.TextIOWrapper.read(self, _BUFFER_SIZE):
                pass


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
    """Reads a compressed file of any length as gzip.open does. `file` is a path, or a binary file that stays open."""
    if mode not in ("r", "rb", "rt"):
        raise ValueError(f"the mode cannot be {mode!r}; thaw only reads, in rb or rt")
    if mode != "rt" and (encoding, errors, newline) != (None, None, None):
        raise ValueError("encoding, errors and newline are for the mode rt")
    with contextlib.ExitStack() as cleanup:
        opened, source = cleanup.enter_context(_opened(file))
        session = session_of(client or default_client())
        reader = _native.open_reader(session.host, session.params("open", options), format_number(format), source)
        can_go_back = opened.seekable() if opened is not file else source[-1] is not None
        binary = _Binary(_Raw(reader, opened, can_go_back, cleanup.pop_all()), _BUFFER_SIZE)
    if mode != "rt":
        return binary
    text = _Text(binary, io.text_encoding(encoding), errors, newline)
    text._CHUNK_SIZE = _BUFFER_SIZE // 2  # type: ignore[attr-defined]
    return text


def read(
    file: _File,
    *,
    device: object = "cpu",
    out: object = None,
    format: Format = "auto",
    max_size: int | None = None,
    client: Client | None = None,
    **options: Unpack[Options],
) -> Buffer:
    """Decodes a whole file, whether or not it states its size, into memory on `device` or into `out`."""
    session = session_of(client or default_client())
    params = session.params("read", options)
    destination = Destination.of(str(device), out)
    limit = min(destination.room, sys.maxsize if max_size is None else max_size)
    on_host = destination.device == "cpu"
    with _opened(file) as (_, source):
        pool = session.pool(destination.device)
        result = _native.read(
            pool, params, format_number(format), source, limit, destination.out if on_host else None, Buffer
        )
    return result if on_host else destination.take(result)
