"""Valid input that was built to keep one kernel busy."""

from typing import NamedTuple

KIB, MIB = 1 << 10, 1 << 20


class SlowInput(NamedTuple):
    """Each of the copies is an item, and decodes to `size` bytes that repeat the unit."""

    data: bytes
    unit: bytes
    size: int
    copies: int = 1
    format: int = 0  # as on the wire
    stage: bytes = b""  # likewise

    def is_in(self, output: memoryview) -> bool:
        """For the output of one copy."""
        if len(output) != self.size:
            return False
        piece = self.unit * (min(self.size, MIB) // len(self.unit) + 1)
        return all(piece.startswith(output[at:at + len(piece)]) for at in range(0, self.size, len(piece)))
