from collections.abc import Callable
from typing import Any, NewType, SupportsIndex, TypeAlias, TypeVar, final

from thaw._cuda import Device
from thaw._errors import Error
from thaw._options import BytesLike

VERSION: str
E_NO_DEVICE: int
E_NO_MEMORY: int

Connection = NewType("Connection", object)
Dictionary = NewType("Dictionary", object)

# The dictionary, the engine, whether to check, and the largest window.
Params: TypeAlias = tuple[Dictionary | None, int, bool, int]

# A name for errors; a descriptor; or else functions to read and to seek.
Source: TypeAlias = tuple[bytes, int, Callable[[int], bytes] | None, Callable[[int], object] | None]

# A format, an element's size, how many filters come before the codec, and the fields of each struct thaw_filter.
Pass: TypeAlias = tuple[int, int, int, tuple[tuple[int, int, int, int, int], ...]]

# Paths that each end in a zero byte; or a descriptor; or memory.
Holders: TypeAlias = bytes | int | list[Any]

_View = TypeVar("_View", bound=View)

@final
class Pool:
    def keep(self, size: int, /) -> None: ...

@final
class Reader:
    def readinto(self, buffer: BytesLike, /) -> int: ...
    def readall(self) -> bytes: ...
    def seek(self, offset: int, /) -> int: ...
    def tell(self) -> int: ...
    def spoil(self) -> None: ...  # every later read fails
    def close(self) -> None: ...

class Lines:
    def __next__(self) -> Any: ...  # calls _read_line, and _note_failure if that raises

class View:
    @property
    def _engine(self) -> int: ...
    @property
    def _outputs(self) -> list[tuple[int, int, int, int, int]]: ...
    @property
    def _address(self) -> int: ...
    def _lend(self, element: tuple[int, int], shape: tuple[int, ...], versioned: bool, copy: bool, /) -> Any: ...
    def _lies_in(self, pool: Pool, /) -> bool: ...
    def _allow_writing(self) -> None: ...
    def _move(self, out: object, device_address: int, /) -> None: ...
    def __len__(self) -> int: ...
    def __bytes__(self) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def connect(socket: bytes | None, start_daemon: bool, /) -> Connection: ...
def load_dictionary(connection: Connection, content: bytes, /) -> Dictionary: ...
def create_pool(connection: Connection, device: Device = ..., ordinal: int = ..., /) -> Pool: ...
def decode(
    pool: Pool,
    params: Params,
    buffers: tuple[BytesLike, ...],
    formats: bytes,
    sizes: tuple[SupportsIndex | None, ...] | None,
    max_size: int,
    name_of_max_size: str,
    is_cancelled: Callable[[], bool],
    view_type: type[_View],
    /,
) -> list[_View | Error]: ...
def open_reader(pool: Pool, params: Params, format: int, source: Source, /) -> Reader: ...
def read(
    pool: Pool, params: Params, format: int, source: Source, limit: int, out: object, view_type: type[_View], /
) -> _View: ...
def allocate(pool: Pool, size: int, view_type: type[_View], /) -> _View: ...
def stamp_files(pool: Pool, paths: bytes, /) -> bytes: ...  # a struct stamp for each
def read_array(
    pool: Pool,
    engine: int,
    axes: list[tuple[int, int, int, int, int, int]],  # of struct selected_axis
    fill: bytes,
    chains: list[tuple[Pass, ...]],
    room_between_passes: int,
    holders: Holders,
    stamps: bytes,
    chunks: bytes,  # of struct stored_chunk
    buffer: View | None,
    address: int,
    is_cancelled: Callable[[], bool],
    /,
) -> tuple[int, Error] | None: ...  # a chunk's number, and what is wrong with it
