"""The LZ4, Snappy and Deflate input that takes its parser longest. Each function makes copies that have about `total`
bytes of input and output together."""

import zlib
from collections.abc import Callable, Iterable
from random import Random

from openzl_frames import varint
from slow_input import KIB, MIB, SlowInput

LZ4_BLOCK, SNAPPY, ZLIB, DEFLATE = 4, 5, 8, 9
CODE_LENGTH_ORDER = (16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15)
END_OF_BLOCK = 256
SHORT_MEMBER, LONG_MEMBER = 96 * KIB, 8 * MIB  # on one work-group, and in sections
LAST_EMPTY_BLOCK = "110" + "0" * 7


def copies_of(data: bytes, unit: bytes, size: int, form: int, total: int) -> SlowInput:
    return SlowInput(data, unit, size, max(total // (len(data) + size), 1), form)


def lz4_shortest_matches(total: int) -> SlowInput:
    count = min(total // 8, 2 * MIB)
    return copies_of(b"\x10x\1\0" + b"\0\1\0" * count + b"\xc0" + b"x" * 12, b"x", 17 + 4 * count, LZ4_BLOCK, total)


def lz4_longest_match(total: int) -> SlowInput:
    count = total // 1024
    return copies_of(b"\x1fx\1\0" + b"\xff" * count + b"\0\xc0" + b"x" * 12, b"x", 32 + 255 * count, LZ4_BLOCK, total)


def lz4_tokens_too_long_for_a_tile(total: int) -> SlowInput:
    count, length = max(min(total // 40_000, 800), 1), 15 + 255 * 37
    token = b"\xf0" + b"\xff" * 37 + b"\0" + b"x" * length + b"\1\0"
    return copies_of(token * count + b"\xc0" + b"x" * 12, b"x", count * (length + 4) + 12, LZ4_BLOCK, total)


def snappy_shortest_tokens(total: int) -> SlowInput:
    size = min(total // 4, 4 * MIB)
    return copies_of(varint(size) + b"\0x" * size, b"x", size, SNAPPY, total)


def snappy_shortest_copies(total: int) -> SlowInput:
    size = min(total // 4, 4 * MIB)
    return copies_of(varint(size) + b"\0x" + b"\2\1\0" * (size - 1), b"x", size, SNAPPY, total)


def field(value: int, bits: int) -> str:
    """Bits are text here, in the order in which they are read."""
    return f"{value:0{bits}b}"[::-1]


def dynamic_block(lengths: dict[int, int], symbols: Iterable[int]) -> str:
    """Of literals, with the length of each symbol's code in four bits of its own."""
    codes, code, last_length = {}, 0, 0
    for length, symbol in sorted((length, symbol) for symbol, length in lengths.items()):
        code, last_length = code << length - last_length, length
        codes[symbol], code = f"{code:0{length}b}", code + 1
    return "".join([
        "001", field(29, 5), field(29, 5), field(15, 4), *(field(4 * (length < 16), 3) for length in CODE_LENGTH_ORDER),
        *(f"{lengths.get(symbol, 0):04b}" for symbol in range(286 + 30)), *map(codes.__getitem__, symbols),
        codes[END_OF_BLOCK]])


def member(blocks: str, size: int, total: int) -> SlowInput:
    """The blocks, over and over until there are about that many bytes."""
    bits = blocks * max(8 * min(size, total // 16) // len(blocks), 1) + LAST_EMPTY_BLOCK
    data = int(bits[::-1], 2).to_bytes((len(bits) + 7) // 8, "little")
    content = zlib.decompress(data, -15)
    return copies_of(data, content or b"x", len(content), DEFLATE, total)


def deflate_empty_blocks(total: int, size: int = SHORT_MEMBER) -> SlowInput:
    return member("010" + "0" * 7, size, total)


def deflate_a_block_for_each_byte(total: int, size: int = SHORT_MEMBER) -> SlowInput:
    return member("010" + "00110000" + "0" * 7, size, total)


def deflate_a_code_for_each_byte(total: int, size: int = SHORT_MEMBER) -> SlowInput:
    lengths = {symbol: symbol + 1 for symbol in range(15)} | {END_OF_BLOCK: 15}
    return member(dynamic_block(lengths, [0]), size, total)


def deflate_one_bit_literals(total: int, size: int = SHORT_MEMBER) -> SlowInput:
    return member(dynamic_block({0: 1, END_OF_BLOCK: 1}, [0] * 100_000), size, total)


def deflate_codes_that_never_fall_into_step(total: int, size: int = SHORT_MEMBER) -> SlowInput:
    """All have three bits, and the end's cannot be met at a wrong bit."""
    lengths = dict.fromkeys([*range(7), END_OF_BLOCK], 3)
    return member(dynamic_block(lengths, Random(1).choices([0, 2, 4], k=100_000)), size, total)


def deflate_longest_matches(total: int) -> SlowInput:
    size = min(total // 2, 16 * MIB)
    return copies_of(zlib.compress(b"x" * size), b"x", size, ZLIB, total)


def deflate_false_headers(total: int) -> SlowInput:
    """Stored, and each followed by symbols that a parser gets through slowly."""
    bits = dynamic_block(dict.fromkeys([*range(7), END_OF_BLOCK], 3), Random(1).choices([0, 2, 4], k=500))
    unit = int(bits[::-1], 2).to_bytes(len(bits) // 8 + 1, "little")
    content = unit * (min(total // 16, 4 * LONG_MEMBER) // len(unit))
    return copies_of(zlib.compress(content, 0), unit, len(content), ZLIB, total)


def in_long_members(maker: Callable[[int, int], SlowInput]) -> Callable[[int], SlowInput]:
    def make(total: int) -> SlowInput:
        return maker(total, LONG_MEMBER)
    make.__name__ = f"long_{maker.__name__}"
    return make


BLOCK_MAKERS = (deflate_empty_blocks, deflate_a_block_for_each_byte, deflate_a_code_for_each_byte,
                deflate_one_bit_literals, deflate_codes_that_never_fall_into_step)
MAKERS: tuple[Callable[[int], SlowInput], ...] = (
    lz4_shortest_matches, lz4_longest_match, lz4_tokens_too_long_for_a_tile, snappy_shortest_tokens,
    snappy_shortest_copies, *BLOCK_MAKERS, *map(in_long_members, BLOCK_MAKERS), deflate_longest_matches,
    deflate_false_headers)
