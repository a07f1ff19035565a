"""A connection, with its memory and its dictionaries."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable

from thaw import _cuda, _native
from thaw._errors import Error
from thaw._options import BytesLike, Engine, engine_number
from thaw._pool import Pool

_DICTIONARIES_KEPT = 16


def _create_region(connection: _native.Connection, size: int) -> _native.Region:
    # The kernel does not refuse shared memory that it lacks: it kills a process.
    installed = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if size > installed:
        message = f"the call needs {size} bytes of memory, and this machine has {installed}"
        raise Error(message, _native.E_NO_MEMORY, "NO_MEMORY")
    return _native.create_region(connection, size)


class Session:
    """Nothing in it refers back to it, so it ends with its last reference and leaves only what results still use."""

    def __init__(self, socket: bytes | None, start_daemon: bool, keep_memory: int) -> None:
        self.connection = _native.connect(socket, start_daemon)
        self.allocate = Pool(functools.partial(_create_region, self.connection), keep_memory).allocate
        self._keep_memory = keep_memory
        self._cuda_pools: dict[int, Pool] = {}
        self._dictionary = functools.lru_cache(_DICTIONARIES_KEPT)(
            functools.partial(_native.load_dictionary, self.connection)
        )

    def params(
        self,
        *,
        dictionary: BytesLike | None = None,
        engine: Engine = "auto",
        check: bool = True,
        max_window: int | None = None,
    ) -> _native.Params:
        if dictionary is not None and not isinstance(dictionary, bytes):
            dictionary = memoryview(dictionary).tobytes()
        loaded = None if dictionary is None else self._dictionary(dictionary)
        return loaded, engine_number(engine), check, max_window or 0

    def allocator(self, device: str) -> Callable[[int], _native.Block]:
        return self.allocate if device == "cpu" else functools.partial(self._allocate_cuda, _cuda.ordinal_of(device))

    def _allocate_cuda(self, ordinal: int, size: int) -> _native.Block:
        device = _cuda.get_device(ordinal)
        if ordinal not in self._cuda_pools:
            create_region = functools.partial(device.create_region, self.connection)
            self._cuda_pools[ordinal] = Pool(create_region, self._keep_memory)
        block = self._cuda_pools[ordinal].allocate(size)
        device.synchronize()  # the block may have held an earlier result
        return block
