"""The client of thaw, the per-machine GPU decompression service. See thaw-python(7)."""

import importlib
from types import ModuleType

from thaw._buffer import Buffer, Output, Strings
from thaw._client import Client, decompress
from thaw._errors import DataError, Error
from thaw._file import open, read
from thaw._native import VERSION as __version__
from thaw._options import Engine, Format

__all__ = [
    "Buffer",
    "Client",
    "DataError",
    "Engine",
    "Error",
    "Format",
    "Output",
    "Strings",
    "__version__",
    "decompress",
    "open",
    "read",
]

# Pickles and tracebacks then hold names that will last.
for _public in (Buffer, Client, DataError, Error, Output, Strings, decompress, open, read):
    _public.__module__ = __name__


def __getattr__(name: str) -> ModuleType:
    """thaw.arrays needs NumPy, so it is imported at its first use."""
    if name != "arrays":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("thaw.arrays")
