from collections.abc import Callable
from typing import Any, NewType, SupportsIndex, TypeAlias, TypeVar, final

from thaw._errors import Error
from thaw._options import BytesLike

VERSION: str
E_DISCONNECTED: int
E_NO_DEVICE: int
E_NO_MEMORY: int

Connection = NewType("Connection", object)
Dictionary = NewType("Dictionary", object)
Stream = NewType("Stream", object)

# The dictionary, the engine, whether to check, and the largest window.
Params: TypeAlias = tuple[Dictionary | None, int, bool, int]

_Allocate: TypeAlias = Callable[[int], Block]
_View = TypeVar("_View", bound=View)

@final
class Block: ...

@final
class Region:
    @property
    def size(self) -> int: ...
    @property
    def usable(self) -> bool: ...  # False if the other side of a fork may be using its free space
    def allocate(self, size: int, /) -> Block | None: ...

class View:
    @property
    def _engine(self) -> int: ...
    @property
    def _outputs(self) -> list[tuple[int, int, int, int, int]]: ...
    def _export(self, versioned: bool, /) -> Any: ...
    def __len__(self) -> int: ...
    def __bytes__(self) -> bytes: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def connect(socket: bytes | None, start_daemon: bool, /) -> Connection: ...
def load_dictionary(connection: Connection, content: bytes, /) -> Dictionary: ...
def create_region(connection: Connection, size: int, /) -> Region: ...
def import_region(
    connection: Connection, fd: int, size: int, uuid: bytes, ordinal: int, address: int, backing: object, /
) -> Region: ...
def decode(
    connection: Connection,
    params: Params,
    buffers: tuple[BytesLike, ...],
    formats: bytes,
    sizes: tuple[SupportsIndex | None, ...] | None,
    max_size: int,
    allocate_input: _Allocate,
    allocate_output: _Allocate,
    is_cancelled: Callable[[], bool],
    view_type: type[_View],
    /,
) -> list[_View | Error]: ...
def open_stream(connection: Connection, params: Params, format: int, /) -> Stream: ...

# Returns the bytes consumed, the output, whether to call again even without input, and whether it has finished.
def feed_stream(
    stream: Stream, data: BytesLike, end: bool, room: int, allocate: _Allocate, view_type: type[_View], /
) -> tuple[int, _View, bool, bool]: ...
