"""The options that several calls share, and libthaw's numbers for their values."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, TypedDict, get_args

if TYPE_CHECKING:
    from typing_extensions import Buffer as BytesLike
else:
    BytesLike = bytes | bytearray | memoryview

__all__ = ["ENGINES", "BytesLike", "Engine", "Format", "Options", "engine_number", "format_number", "format_numbers"]

# Both are in the order of their numbers in <thaw/constants.h>.
Engine = Literal["auto", "opencl", "cpu"]
Format = Literal["auto", "zstd", "openzl", "lz4", "lz4-block", "snappy", "snappy-framed", "gzip", "zlib", "deflate",
                 "blosc", "lz4-sized", "hdf5-lz4", "hdf5-bitshuffle",
                 "snappy-java", "hadoop-snappy", "hadoop-lz4", "lz4-java", "mozlz4", "zip"]


class Options(TypedDict, total=False):
    dictionary: BytesLike | None
    engine: Engine
    check: bool
    max_window: int | None


class _Numbers(dict[str, int]):
    def __init__(self, option: str, names: Iterable[str]) -> None:
        super().__init__((name, number) for number, name in enumerate(names))
        self._option = option

    def __missing__(self, name: str) -> int:
        raise ValueError(f"the {self._option} cannot be {name!r}; it is one of {', '.join(self)}")


ENGINES: tuple[Engine, ...] = get_args(Engine)
engine_number = _Numbers("engine", ENGINES).__getitem__
format_number = _Numbers("format", get_args(Format)).__getitem__


def format_numbers(formats: Format | Iterable[Format], count: int) -> bytes:
    if isinstance(formats, str):
        return bytes([format_number(formats)]) * count
    return bytes(map(format_number, formats))
