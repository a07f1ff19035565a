"""Decoded bytes, and the typed outputs within them."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, get_args, overload

from thaw import _native
from thaw._options import ENGINES, Engine

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray

_OutputType = Literal["serial", "struct", "numeric", "string"]  # in the order of enum thaw_output_type
_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_DLPACK_BYTE = (1, 8)  # a type and its bits
_LENGTH_WIDTH = 4


class Output(NamedTuple):
    """Where one typed output lies in its buffer. That of strings holds their contents, then their 32-bit lengths."""

    type: _OutputType
    width: int
    elements: int
    offset: int
    size: int


class Strings(NamedTuple):
    """Byte strings: their contents back to back, and the length of each."""

    contents: NDArray[numpy.uint8]
    lengths: NDArray[numpy.uint32]


class Buffer(_native.View):
    """One item's decoded bytes, where the daemon put them. It, and every view of it, keeps that memory alive."""

    __slots__ = ()

    @property
    def device(self) -> str:
        """Where the bytes are: "cpu" or "cuda:N"."""
        kind, number = self.__dlpack_device__()
        return "cpu" if kind == _DLPACK_CPU else f"cuda:{number}"

    @property
    def engine(self) -> Engine:
        """The engine that decoded it."""
        return ENGINES[self._engine]

    @property
    def outputs(self) -> list[Output]:
        """OpenZL's typed outputs. A format without types has one, which is serial."""
        typed = [Output(get_args(_OutputType)[number], *rest) for number, *rest in self._outputs]
        return typed or [Output("serial", 1, len(self), 0, len(self))]

    def writable(self) -> Self:
        """Lets views that are made from now on write to the bytes, and returns the buffer. Nothing is copied."""
        self._allow_writing()
        return self

    def arrays(self) -> list[NDArray[Any] | Strings]:
        """Each of the outputs in NumPy's terms. Only numbers that lie unaligned are copied."""
        return [self._array(output) for output in self.outputs]

    def _array(self, output: Output) -> NDArray[Any] | Strings:
        if output.type == "string":
            contents_size = output.size - output.elements * _LENGTH_WIDTH
            contents = self._numbers(1, contents_size, output.offset)
            return Strings(contents, self._numbers(_LENGTH_WIDTH, output.elements, output.offset + contents_size))
        if output.type == "struct":
            return self._numbers(1, output.size, output.offset).reshape(output.elements, output.width)
        return self._numbers(output.width, output.elements, output.offset)

    def _numbers(self, width: int, count: int, offset: int) -> NDArray[Any]:
        import numpy  # the package works without it

        array = numpy.frombuffer(memoryview(self), f"<u{width}", count, offset)
        if not array.flags.aligned:
            array = array.copy()
            array.flags.writeable = not memoryview(self).readonly
        return array

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return self._lend_as(_DLPACK_BYTE, (len(self),), max_version, dl_device, copy)

    def _lend_as(
        self,
        element: tuple[int, int],
        shape: tuple[int, ...],
        max_version: tuple[int, int] | None,
        dl_device: tuple[int, int] | None,
        copy: bool | None,
    ) -> Any:
        """The bytes are complete, so no stream has to wait for them."""
        if dl_device not in (None, self.__dlpack_device__()):
            raise BufferError(f"the bytes can only be lent where they are, on {self.device}; copy the array instead")
        return self._lend(element, shape, max_version is not None and max_version[0] >= 1, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self.device == "cpu":
            raise AttributeError("the bytes are on the host")
        return {"shape": (len(self),), "typestr": "|u1", "data": (self._address, False), "version": 3}

    @overload
    def __getitem__(self, key: int) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> memoryview: ...
    def __getitem__(self, key: int | slice) -> int | memoryview:
        return memoryview(self)[key]

    def __eq__(self, other: object) -> bool:
        return memoryview(self).__eq__(other) if self.device == "cpu" else self is other

    def __reduce__(self) -> tuple[type[bytes], tuple[bytes]]:
        return bytes, (bytes(self),)

    def __repr__(self) -> str:
        return f"<thaw.Buffer of {len(self)} bytes on {self.device}>"


def device_of_out(out: Any, device: str) -> str:
    """Where `out` is. `device` has to agree, unless it is the default."""
    if not hasattr(out, "__cuda_array_interface__"):
        found = "cpu"
    elif hasattr(out, "__dlpack_device__") and out.__dlpack_device__()[0] == _DLPACK_CUDA:
        found = f"cuda:{out.__dlpack_device__()[1]}"
    else:
        found = "cuda" if device == "cpu" else device
    if device not in ("cpu", found, found.partition(":")[0]):
        raise ValueError(f"out is on {found}, not on {device}")
    return found


class Destination(NamedTuple):
    """Where a call's `device` and `out` send its output."""

    device: str
    out: object = None
    room: int = sys.maxsize
    address: int = 0  # of an array on a GPU

    @classmethod
    def of(cls, device: str, out: Any) -> Destination:
        if out is None:
            return cls(device)
        device = device_of_out(out, device)
        return cls._on_host(out) if device == "cpu" else cls._on_gpu(device, out)

    @classmethod
    def _on_host(cls, out: Any) -> Destination:
        if isinstance(out, Buffer):
            out.writable()
        view = memoryview(out.numpy() if hasattr(out, "numpy") else out)
        if view.readonly or not view.c_contiguous:
            raise ValueError("out must be writable and contiguous")
        return cls("cpu", view, view.nbytes)

    @classmethod
    def _on_gpu(cls, device: str, out: Any) -> Destination:
        array = out.__cuda_array_interface__
        address, is_read_only = array["data"]
        if is_read_only or array.get("strides") is not None:
            raise ValueError("out must be writable and contiguous")
        size = math.prod(array["shape"]) * int(array["typestr"][2:])
        return cls(device, out, size, address)

    def take(self, result: Buffer) -> Buffer:
        """The result has been decoded on the device, and fits."""
        if self.out is not None:
            result._move(self.out, self.address)
        return result
