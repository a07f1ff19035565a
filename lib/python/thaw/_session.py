"""A connection, with its memory and its dictionaries."""

from __future__ import annotations

import functools

from thaw import _native
from thaw._options import Options, engine_number

_DICTIONARIES_KEPT = 16


class Session:
    """Nothing in it refers back to it, so it ends with its last reference and leaves only what results still use."""

    def __init__(self, socket: bytes | None, start_daemon: bool, keep_memory: int) -> None:
        self._pools: dict[int | None, _native.Pool] = {}  # by CUDA ordinal
        self._connection = _native.connect(socket, start_daemon)
        self._keep_memory = keep_memory
        self._dictionary = functools.lru_cache(_DICTIONARIES_KEPT)(
            functools.partial(_native.load_dictionary, self._connection)
        )
        self.host = self._add_pool(None, _native.create_pool(self._connection))

    def __del__(self) -> None:
        for pool in self._pools.values():
            pool.keep(0)

    def params(self, function: str, options: Options) -> _native.Params:
        """`function` is the one that the user called."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"{function}() got an unexpected keyword argument {min(unknown)!r}")
        dictionary = options.get("dictionary")
        if dictionary is not None and not isinstance(dictionary, bytes):
            dictionary = memoryview(dictionary).tobytes()
        loaded = None if dictionary is None else self._dictionary(dictionary)
        engine = engine_number(options.get("engine", "auto"))
        return loaded, engine, options.get("check", True), options.get("max_window") or 0

    def pool(self, device: str) -> _native.Pool:
        if device == "cpu":
            return self.host
        from thaw import _cuda  # ctypes is slow to import

        ordinal = _cuda.ordinal_of(device)
        return self._pools.get(ordinal) or self._add_pool(
            ordinal, _native.create_pool(self._connection, _cuda.get_device(ordinal), ordinal)
        )

    def _add_pool(self, ordinal: int | None, pool: _native.Pool) -> _native.Pool:
        pool.keep(self._keep_memory)
        return self._pools.setdefault(ordinal, pool)
