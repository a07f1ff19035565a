"""What the tests of thaw.arrays share: random arrays and selections, and comparisons bit for bit."""

import contextlib
import os
import random
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from harness import Daemon
from python_support import ClientTest, thaw

CASES = int(os.environ.get("THAW_TEST_CASES", 40))  # of each random test
NUMBERS = ["?", "u1", "i1", "<i2", ">u2", "<u4", ">i4", "<i8", ">u8", "<f2", "<f4", ">f4", "<f8", ">f8", "<c8", ">c16"]


def random_values(chance: random.Random, shape: tuple[int, ...], dtype: Any) -> Any:
    """They compress a little, and every byte of an element varies."""
    dtype, generator = numpy.dtype(dtype), numpy.random.default_rng(chance.getrandbits(32))
    if dtype.kind == "U":
        return generator.choice(["", "é", "thaw", "雪ど"], shape).astype(dtype)
    most = 2 if dtype.kind == "b" else chance.choice([4, 100])
    return generator.integers(0, most, (*shape, dtype.itemsize), numpy.uint8).view(dtype).reshape(shape)


def random_shapes(chance: random.Random, least_rank: int = 0) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """An array's and its chunks'."""
    rank = chance.choice([least_rank, 1, 2, 2, 3, 3, 4])
    longest, most_chunks = {0: (1, 1), 1: (3000, 9), 2: (60, 5), 3: (12, 3), 4: (6, 2)}[rank]
    chunks = tuple(chance.choice([1, chance.randint(2, longest), chance.randint(2, longest)]) for _ in range(rank))
    return tuple(chance.randint(1, length * most_chunks) for length in chunks), chunks


def random_selection(chance: random.Random, shape: tuple[int, ...], is_plain: bool = False) -> Any:
    """A plain one has only what the libraries take: no negative steps and no new axes."""
    def part(extent: int) -> Any:
        start, stop = sorted(chance.choices(range(extent + 2), k=2))
        step = chance.choice([1, 1, 2, 3, chance.randint(1, extent + 1)])
        backwards = [] if is_plain else [slice(None, None, -step), slice(stop, start, -step)]
        return chance.choice([slice(None), slice(None, None, step), slice(start, stop + 1), slice(start, None, step),
                              slice(-stop, None), chance.randrange(-extent, extent), *backwards])

    parts = [part(extent) for extent in shape]
    start, stop = sorted(chance.choices(range(len(parts) + 1), k=2))
    if chance.random() < 0.3:
        parts[start:stop] = [...]
    if not is_plain and chance.random() < 0.3:
        parts.insert(start, None)
    return tuple(parts)


def random_out(chance: random.Random, shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
    """A view with gaps, in any order of axes and either direction, and the zeroed memory that it lies in."""
    dtype = dtype.newbyteorder() if dtype.names is None and chance.random() < 0.3 else dtype
    order = chance.sample(range(len(shape)), len(shape))
    steps = [chance.choice([1, 1, -1, 2]) for _ in order]
    memory = numpy.zeros([shape[axis] * abs(step) + 1 for axis, step in zip(order, steps)], dtype)
    view = memory[(*(slice(None, None, step) for step in steps), ...)][(*(slice(shape[axis]) for axis in order), ...)]
    return view.transpose(numpy.argsort(order)), memory


def frames(daemon: Daemon, engine: str = "") -> int:
    """How many the daemon has decoded. A chunk without a codec is none."""
    counts = daemon.status()["frames"]
    return int(counts[engine] if engine else counts["cpu"] + counts["opencl"])


class ArrayChecks:
    """For a unittest.TestCase. In its tests, falling back to a library is an error unless it is expected."""

    def setUp(self: Any) -> None:
        super().setUp()
        self.enterContext(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", thaw.arrays.FallbackWarning)

    def for_seeds(self: Any, case: Callable[[random.Random], None], count: int = CASES) -> None:
        for seed in range(count):
            with self.subTest(seed=seed):
                case(random.Random(seed))

    def assert_values(self: Any, actual: Any, expected: Any) -> None:
        expected = numpy.asarray(expected)
        self.assertIs(type(actual), numpy.ndarray)
        self.assertEqual((actual.shape, actual.dtype), (expected.shape, expected.dtype))
        if actual.dtype.kind in "OT" or actual.tobytes() != expected.tobytes():
            numpy.testing.assert_array_equal(actual, expected)

    def assert_reads(self: Any, chance: random.Random, array: Any, whole: Any, **options: Any) -> None:
        """All of it, a random part, and a random part into a random `out`."""
        self.assert_values(thaw.arrays.read(array, **options), whole)
        selection = random_selection(chance, whole.shape)
        expected = whole[selection if ... in selection else (*selection, ...)]
        values = thaw.arrays.read(array, selection, **options)
        self.assert_values(values, expected)
        self.assertTrue(values.flags.writeable)
        out, memory = random_out(chance, expected.shape, expected.dtype)
        self.assertIs(thaw.arrays.read(array, selection, out=out, **options), out)
        self.assert_values(out.astype(expected.dtype), expected)
        out[...] = numpy.zeros((), out.dtype)
        self.assertFalse(any(memory.tobytes()), "it wrote between the elements of out")

    @contextlib.contextmanager
    def assert_one_warning(self: Any, pattern: str) -> Iterator[None]:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", thaw.arrays.FallbackWarning)
            yield
        self.assertEqual([warning.category for warning in caught], [thaw.arrays.FallbackWarning])
        self.assertRegex(str(caught[0].message), pattern)


class ArrayTest(ArrayChecks, ClientTest):
    pass
