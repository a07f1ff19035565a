"""Decoding whole buffers."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Self, SupportsIndex, TypeVar, Unpack, cast

from thaw import _native
from thaw._buffer import Buffer, Destination
from thaw._errors import Error
from thaw._options import BytesLike, Format, Options, format_numbers
from thaw._session import Session

_KEEP_MEMORY = 2 << 30
_MAX_SIZE = 4 << 30

_Outcome = TypeVar("_Outcome")
_Work = Callable[[Callable[[], bool]], list[Buffer | Error]]  # given a function that tells it to stop


class Client:
    """A connection to thawd. Threads may share it, and it goes on working in a forked child.

    `socket` defaults to libthaw's search. With `start_daemon`, thawd is started if that finds nothing. Up to
    `keep_memory` bytes are kept for reuse, on the host and on each GPU.
    """

    def __init__(
        self,
        socket: str | bytes | os.PathLike[str] | None = None,
        *,
        start_daemon: bool = True,
        keep_memory: int = _KEEP_MEMORY,
    ) -> None:
        if keep_memory < 0:
            raise ValueError(f"keep_memory cannot be negative: {keep_memory}")
        self._arguments = (None if socket is None else os.fsencode(socket), start_daemon, keep_memory)
        self._session: Session | None = Session(*self._arguments)

    def close(self) -> None:
        """Results and open files stay valid. The connection ends with the last of them."""
        self._session = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Client], tuple[()]]:
        socket, start_daemon, keep_memory = self._arguments
        return functools.partial(Client, socket, start_daemon=start_daemon, keep_memory=keep_memory), ()

    def decode(
        self,
        data: BytesLike,
        *,
        format: Format = "auto",
        size: SupportsIndex | None = None,
        max_size: int = _MAX_SIZE,
        device: object = "cpu",
        out: object = None,
        **options: Unpack[Options],
    ) -> Buffer:
        """Decodes one buffer of whole frames, or raises its error."""
        destination = Destination.of(str(device), out)
        return _only(self._prepare("decode", (data,), format, (size,), max_size, destination, options)(_never))

    def decode_many(
        self,
        buffers: Iterable[BytesLike],
        *,
        format: Format | Iterable[Format] = "auto",
        sizes: Iterable[SupportsIndex | None] | None = None,
        max_size: int = _MAX_SIZE,
        device: object = "cpu",
        **options: Unpack[Options],
    ) -> list[Buffer | Error]:
        """Decodes the buffers as one request. An item that fails has its error in its place in the list."""
        return self._prepare("decode_many", buffers, format, sizes, max_size, Destination(str(device)), options)(_never)

    async def decode_async(
        self,
        data: BytesLike,
        *,
        format: Format = "auto",
        size: SupportsIndex | None = None,
        max_size: int = _MAX_SIZE,
        device: object = "cpu",
        out: object = None,
        **options: Unpack[Options],
    ) -> Buffer:
        """`decode` for asyncio."""
        destination = Destination.of(str(device), out)
        work = self._prepare("decode_async", (data,), format, (size,), max_size, destination, options)
        return _only(await in_thread(work))

    async def decode_many_async(
        self,
        buffers: Iterable[BytesLike],
        *,
        format: Format | Iterable[Format] = "auto",
        sizes: Iterable[SupportsIndex | None] | None = None,
        max_size: int = _MAX_SIZE,
        device: object = "cpu",
        **options: Unpack[Options],
    ) -> list[Buffer | Error]:
        """`decode_many` for asyncio."""
        destination = Destination(str(device))
        return await in_thread(self._prepare("decode_many_async", buffers, format, sizes, max_size, destination,
                                             options))

    def _prepare(
        self,
        function: str,
        buffers: Iterable[BytesLike],
        format: Format | Iterable[Format],
        sizes: Iterable[SupportsIndex | None] | None,
        max_size: int,
        destination: Destination,
        options: Options,
    ) -> _Work:
        """Does what belongs in the caller's thread, and leaves all that may block."""
        session = session_of(self)
        inputs = tuple(buffers)
        formats = format_numbers(format, len(inputs))
        rooms = None if sizes is None else tuple(sizes)
        pool = session.pool(destination.device)
        limit = (destination.room, "out") if destination.room < max_size else (max_size, "max_size")

        def work(is_cancelled: Callable[[], bool]) -> list[Buffer | Error]:
            params = session.params(function, options)
            results = _native.decode(pool, params, inputs, formats, rooms, *limit, is_cancelled, Buffer)
            if destination.out is not None and isinstance(results[0], Buffer):
                destination.take(results[0])
            return results

        return work


def session_of(client: Client) -> Session:
    session = client._session
    if session is None:
        raise ValueError("the client is closed")
    return session


def _never() -> bool:
    return False


def _only(results: list[Buffer | Error]) -> Buffer:
    if isinstance(results[0], Buffer):
        return results[0]
    raise cast(Error, results.pop())  # a name for it here would make a cycle with its traceback


async def in_thread(work: Callable[[Callable[[], bool]], _Outcome]) -> _Outcome:
    """Not on the loop itself, since even submitting copies, and waits for a daemon that is busy or restarting."""
    import asyncio  # it takes longer than all the rest of the package

    abandoned = threading.Event()
    try:
        return await asyncio.to_thread(work, abandoned.is_set)
    finally:
        abandoned.set()


@functools.lru_cache(1)
def _client_for(socket: str | None) -> Client:
    return Client(socket)


def default_client() -> Client:
    return _client_for(os.environ.get("THAW_SOCKET") or None)


def decompress(
    data: BytesLike,
    *,
    format: Format = "auto",
    size: SupportsIndex | None = None,
    max_size: int = _MAX_SIZE,
    **options: Unpack[Options],
) -> bytes:
    """Decodes one buffer of whole frames, through a client that the process shares."""
    work = default_client()._prepare("decompress", (data,), format, (size,), max_size, Destination("cpu"), options)
    return bytes(_only(work(_never)))
