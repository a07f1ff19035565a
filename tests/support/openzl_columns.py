"""Seeded inputs for the OpenZL encoder, of kinds that between them suit every codec."""

from collections.abc import Callable
from random import Random

import numpy as np
from numpy.typing import NDArray
from openzl_frames import NUMERIC, SERIAL, STRING, STRUCT, Column

Numbers = NDArray[np.uint64]

# Round the sizes at which kernels and encoders change their ways: vectors, groups, tiles, entropy pieces.
EDGE_COUNTS = (0, 1, 2, 3, 4, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 512, 513,
               1023, 1024, 1025, 2047, 2048, 2049, 4095, 4096, 4097)
LARGE_COUNTS = (8191, 8193, 16384, 32767, 32768, 32769, 65535, 65536, 65537, 99999, 100000, 131073, 262145)


def uniform(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return source.integers(0, 1 << bits, count, np.uint64)


def narrow(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return uniform(source, count, int(source.integers(1, bits + 1)))


def skewed(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return source.geometric(source.choice([0.003, 0.03, 0.3, 0.5, 0.97]), count).astype(np.uint64)


def every_magnitude(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return uniform(source, count, bits) >> source.integers(0, bits, count, np.uint64) | np.uint64(1)


def extremes(source: np.random.Generator, count: int, bits: int) -> Numbers:
    half = 1 << bits - 1
    return source.choice(np.array([0, 1, half - 1, half, 2 * half - 2, 2 * half - 1], np.uint64), count)


def constant(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return np.repeat(narrow(source, 1, bits), count)


def few_values(source: np.random.Generator, count: int, bits: int) -> Numbers:
    alphabet = uniform(source, source.choice([2, 3, 16, 17, 255, 300]), bits)
    return alphabet[skewed(source, count, bits) % np.uint64(len(alphabet))]


def sparse(source: np.random.Generator, count: int, bits: int) -> Numbers:
    filler = constant(source, count, bits) * np.uint64(source.integers(2))
    return np.where(source.random(count) < source.choice([0.0001, 0.003, 0.2]), narrow(source, count, bits), filler)


def rising(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return narrow(source, 1, bits) + np.cumsum(skewed(source, count, bits))


def sorted_runs(source: np.random.Generator, count: int, bits: int) -> Numbers:
    runs = np.array_split(skewed(source, count, bits), source.choice([1, 2, 8, 9, 17, 33, 64]))
    return np.concatenate([np.cumsum(run) for run in runs])


def multiples(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return narrow(source, count, bits // 2) * (narrow(source, 1, bits // 2) | np.uint64(2))


def floats(source: np.random.Generator, count: int, bits: int) -> Numbers:
    return source.normal(0, 0.05, count).view(np.uint64) >> np.uint64(64 - bits)


def repeats(source: np.random.Generator, count: int, bits: int) -> Numbers:
    """Copies from near and far, some overlapping and some long, and often from an offset used just before."""
    values, at, offsets = skewed(source, count, bits) * np.uint64(0x0101010101010101), 0, [1, 2, 4]
    random = Random(int(source.integers(1 << 32)))
    reach = random.choice([3, 4, 7, 13])
    while (at := at + 1 + random.getrandbits(random.randint(1, reach))) < count:
        offsets = [*offsets[-2:], random.choice([*offsets, *(1 + random.getrandbits(b) % at for b in (4, 10, 20))])]
        length = min(2 + random.getrandbits(random.randint(2, reach + 1)), count - at)
        values[at:at + length] = np.resize(values[max(at - offsets[-1], 0):at][:length], length)
        at += length - 1
    return values


NUMBER_KINDS: tuple[Callable[[np.random.Generator, int, int], Numbers], ...] = (
    uniform, narrow, skewed, skewed, every_magnitude, extremes, constant, few_values, sparse, rising, sorted_runs,
    multiples, floats, repeats, repeats, repeats)


def numbers(random: Random, count: int, width: int) -> Numbers:
    source = np.random.default_rng(random.getrandbits(64))
    return random.choice(NUMBER_KINDS)(source, count, 8 * width).astype(f"<u{width}")


def records(random: Random, count: int, width: int) -> bytes:
    unit = random.choice([unit for unit in (1, 2, 4, 8) if width % unit == 0])
    if random.random() < 0.5:
        return numbers(random, count * width // unit, unit).tobytes()
    return np.stack([numbers(random, count, unit) for _ in range(width // unit)], axis=1).tobytes()


def strings(random: Random, count: int) -> list[bytes]:
    kind = random.choice(["integers", "words", "sorted", "uneven", "empty"])
    if kind == "integers":
        return [b"%d" % value for value in numbers(random, count, 8).view("<i8").tolist()]
    if kind == "empty":
        return [b"x" * (random.random() < 0.01) for _ in range(count)]
    if kind == "uneven":
        return [random.randbytes(random.getrandbits(17 if random.random() < 1 / count else 3)) for _ in range(count)]
    words = [random.randbytes(random.randint(0, 9)).hex().encode() for _ in range(random.choice([1, 5, 300]))]
    if kind == "words":
        return random.choices(words, k=count)
    return sorted(b"/".join(random.choices(words, k=random.randint(1, 4))) for _ in range(count))


def random_count(random: Random, large: bool) -> int:
    if large:
        return random.choice(LARGE_COUNTS)
    return random.choice(EDGE_COUNTS) if random.random() < 0.6 else random.randrange(6000)


def random_shape(random: Random) -> tuple[int, int]:
    """A type and a width."""
    return random.choice([(SERIAL, 1), (SERIAL, 1), (STRING, 0), (STRUCT, random.choice([1, 2, 3, 4, 8, 12, 16, 37])),
                          (NUMERIC, random.choice([1, 2, 4, 8])), (NUMERIC, random.choice([2, 4]))])


def random_column(random: Random, kind: int, width: int, count: int) -> Column:
    if kind == STRING:
        texts = strings(random, count)
        return Column(STRING, 0, b"".join(texts), np.array(list(map(len, texts)), "<u4").tobytes())
    return Column(kind, width, records(random, count, width) if kind == STRUCT else
                  numbers(random, count, width).tobytes())
