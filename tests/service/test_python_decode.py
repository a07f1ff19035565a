#!/usr/bin/env python3
"""The Python package: whole buffers."""

import array
import gc
import gzip
import pickle
import random
import sys
import tracemalloc
import unittest
import zlib

import numpy
import pyarrow
from cli_support import compress, sample
from harness import Daemon, wait_until
from python_support import ClientTest, spoil, thaw, zstd

TEXT = sample(100_000)
FRAME = zstd(TEXT)


def address(buffer):
    return numpy.frombuffer(buffer, numpy.uint8).ctypes.data


def mapping_of(buffer):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
            if start <= address(buffer) < end:
                return line
    raise AssertionError("it is not mapped")


class Decoding(ClientTest):
    def test_decompress_gives_bytes_from_any_kind_of_buffer(self):
        for data in (FRAME, bytearray(FRAME), memoryview(FRAME), array.array("B", FRAME), numpy.frombuffer(FRAME, "u1"),
                     self.client.decode(zstd(FRAME))):
            result = thaw.decompress(data)
            self.assertIs(type(result), bytes)
            self.assert_same(result, TEXT)
        self.assertEqual(thaw.decompress(zstd(b"one ") + compress(b"") + compress(b"two")), b"one two")
        self.assertEqual(thaw.decompress(compress(b"")), b"")

    def test_thousands_of_items_come_back_in_order(self):
        texts = [TEXT[start:start + start % 700 + 1] for start in range(5000)]
        self.assertEqual(self.client.decode_many(map(zstd, texts)), texts)
        self.assertEqual(self.client.decode_many([]), [])

    def test_more_items_than_one_request_holds(self):
        texts = [b"%d" % number for number in range(100)]
        with Daemon("--device", "none", "--set", "max-items=7") as daemon, thaw.Client(daemon.socket) as client:
            self.assertEqual(client.decode_many(map(zstd, texts)), texts)

    def test_a_bad_item_fails_alone_and_names_its_cause(self):
        results = self.client.decode_many([FRAME, spoil(FRAME), FRAME[:-9], b"plain text", FRAME + b"junk!", FRAME])
        self.assertEqual([results[0], results[5]], [TEXT, TEXT])
        self.assertEqual([(type(error), error.status, error.name, str(error)) for error in results[1:5]], [
            (thaw.DataError, 104, "CHECKSUM", "checksum mismatch"),
            (thaw.DataError, 102, "TRUNCATED", "truncated input"),
            (thaw.DataError, 101, "UNKNOWN_FORMAT", "not in a known compressed format"),
            (thaw.DataError, 103, "TRAILING_DATA", "trailing data after the last frame"),
        ])
        with self.assertRaisesRegex(ValueError, "checksum mismatch"):
            thaw.decompress(spoil(FRAME))
        self.assert_same(thaw.decompress(spoil(FRAME), check=False), TEXT)

    def test_output_of_unknown_size_gets_the_room_it_needs(self):
        texts = [b"short", bytes(3_000_000), TEXT, b"ab" * 40_000]
        self.assertEqual(self.client.decode_many(map(compress, texts)), texts)

    def test_max_size_bounds_each_item(self):
        results = self.client.decode_many([FRAME, compress(TEXT), zstd(TEXT[1:]), compress(TEXT[1:])], max_size=99_999)
        self.assert_error(results[0], "NO_ROOM", r"^the output of 100000 bytes exceeds max_size \(99999\)$")
        self.assert_error(results[1], "NO_ROOM", "exceeds max_size")
        self.assertIsInstance(results[1], thaw.DataError)
        self.assertEqual(results[2:], [TEXT[1:]] * 2)

    def test_a_bomb_takes_no_memory_and_no_other_item_with_it(self):
        blocks = 1 << 16
        full_block = (128 << 10 << 3 | 1 << 1).to_bytes(3, "little") + b"x"
        bomb = b"\x28\xb5\x2f\xfd\xc0\x50" + (blocks << 17).to_bytes(8, "little") + full_block * blocks + b"\1\0\0"
        results = self.client.decode_many([bomb, FRAME])
        self.assert_error(results[0], "NO_ROOM", f"output of {8 << 30} bytes exceeds max_size")
        self.assertEqual(results[1], TEXT)
        self.assertLess(self.daemon.status()["region_bytes"], 100 << 20)

    def test_a_call_that_needs_more_memory_than_exists_is_refused(self):
        with Daemon("--device", "none", "--set", "max-region-bytes=64T") as daemon:
            with thaw.Client(daemon.socket) as client, self.assertRaises(thaw.Error) as caught:
                client.decode_many([bytes(1 << 30)] * 30_000)
        self.assert_error(caught.exception, "NO_MEMORY", "this machine has")

    def test_the_end_of_a_truncated_gzip_file_is_not_believed(self):
        cut = gzip.compress(TEXT)[:-12] + b"\xff" * 4
        with Daemon("--device", "none", "--set", "max-region-bytes=8M") as daemon, thaw.Client(daemon.socket) as client:
            self.assertEqual({type(result) for result in client.decode_many([cut] * 10)}, {thaw.DataError})

    def test_sizes_are_upper_bounds(self):
        sizes = [numpy.int32(100_000), None, 1 << 20, 99_999, 99_999]
        results = self.client.decode_many([compress(TEXT)] * 4 + [FRAME], sizes=sizes)
        self.assertEqual(results[:3], [TEXT] * 3)
        for error in results[3:]:
            self.assert_error(error, "NO_ROOM", r"exceeds the size given \(99999")

    def test_every_format_decodes_without_a_size(self):
        for text in (TEXT, bytes(500_000)):
            items = [
                ("zstd", zstd(text)),
                ("lz4", pyarrow.compress(text, "lz4")),
                ("lz4-block", pyarrow.compress(text, "lz4_raw")),
                ("snappy", pyarrow.compress(text, "snappy")),
                ("gzip", gzip.compress(text[:-9]) + gzip.compress(text[-9:])),
                ("zlib", zlib.compress(text)),
                ("deflate", zlib.compress(text, wbits=-15)),
                ("auto", gzip.compress(text)),
                ("auto", pyarrow.compress(text, "lz4")),
            ]
            formats, buffers = zip(*items)
            for name, result in zip(formats, self.client.decode_many(buffers, format=formats)):
                self.assertEqual(result, text, name)

    def test_dictionaries_are_loaded_once(self):
        base = random.Random(1).randbytes(50_000)
        patch = compress(base + b"!", "--patch-from", str(self.write("base", base)), "--stream-size=50001", "-q")
        before = self.daemon.status()["dictionaries"]
        for dictionary in (base, bytearray(base), memoryview(base)):
            self.assertEqual(self.client.decode(patch, dictionary=dictionary), base + b"!")
        self.assertEqual(self.daemon.status()["dictionaries"], before + 1)
        self.assertIsInstance(self.client.decode_many([patch])[0], thaw.DataError)

    def test_engine_and_window_reach_the_daemon(self):
        self.assertEqual(self.client.decode(FRAME, engine="cpu").engine, "cpu")
        error = self.client.decode_many([FRAME], engine="opencl")[0]
        self.assert_error(error, "NO_DEVICE")
        self.assertNotIsInstance(error, thaw.DataError)
        self.assert_error(self.client.decode_many([compress(TEXT)], max_window=1024)[0], "WINDOW", "2097152")

    def test_wrong_arguments_are_named(self):
        for kind, pattern, buffers, options in [
            (TypeError, "bytes-like", ["text"], {}),
            (TypeError, "bytes-like", FRAME, {}),
            (BufferError, "contiguous", [FRAME, memoryview(FRAME)[::2]], {}),
            (ValueError, "'xz'; it is one of auto, zstd", [FRAME], {"format": "xz"}),
            (ValueError, "'gpu'; it is one of auto, opencl, cpu", [FRAME], {"engine": "gpu"}),
            (ValueError, "1 buffers and 2 formats", [FRAME], {"format": ["zstd", "zstd"]}),
            (ValueError, "1 buffers and 0 sizes", [FRAME], {"sizes": []}),
            (ValueError, "negative", [FRAME], {"sizes": [-1]}),
            (ValueError, "negative", [FRAME], {"max_size": -1}),
            (ValueError, "'cuda:x'; it is cpu, cuda or cuda:N", [FRAME], {"device": "cuda:x"}),
            (TypeError, "bytes-like", [FRAME], {"dictionary": 5}),
            (TypeError, "level", [FRAME], {"level": 3}),
        ]:
            with self.subTest(pattern), self.assertRaisesRegex(kind, pattern):
                self.client.decode_many(buffers, **options)

    def test_input_is_let_go_when_the_call_returns(self):
        data = bytearray(FRAME)
        result = self.client.decode(data)
        with self.assertRaises(TypeError):
            self.client.decode_many([data, "text"])
        data.clear()
        self.assertEqual(result, TEXT)

    def test_errors_results_and_clients_can_be_pickled(self):
        good, bad = pickle.loads(pickle.dumps(self.client.decode_many([FRAME, spoil(FRAME)])))
        self.assertEqual((type(good), good), (bytes, TEXT))
        self.assertEqual((type(bad), bad.status, bad.name, str(bad)),
                         (thaw.DataError, 104, "CHECKSUM", "checksum mismatch"))
        self.assertEqual(pickle.loads(pickle.dumps(self.client)).decode(FRAME), TEXT)

    def test_a_missing_socket_is_named_in_any_encoding(self):
        with self.assertRaises(thaw.Error) as caught:
            thaw.Client(bytes(self.folder) + b"/\xff")
        self.assert_error(caught.exception, "NO_DAEMON", f"{self.folder}/\udcff")


class Memory(ClientTest):
    def test_a_result_is_a_read_only_view_of_shared_memory(self):
        result = self.client.decode(FRAME)
        self.assertRegex(mapping_of(result), "rw-s .*memfd:thaw")
        self.assertEqual((len(result), result[5], result[5:9], result.device), (len(TEXT), TEXT[5], TEXT[5:9], "cpu"))
        self.assertNotEqual(result, TEXT[:-1] + b"?")
        self.assertTrue(memoryview(result).readonly)
        self.assertEqual(result.outputs, [thaw.Output("serial", 1, len(TEXT), 0, len(TEXT))])
        self.assertEqual([address(plain) for plain in result.arrays()], [address(result)])

    def test_results_touch_and_are_aligned_for_what_divides_them(self):
        sizes = [3, 4096, 6, 8, 1000, 1, 64, 12, 256, 7]
        results = self.client.decode_many(zstd(TEXT[:size]) for size in sizes)
        self.assertEqual([address(result) % min(size & -size, 256) for result, size in zip(results, sizes)], [0] * 10)
        starts = [address(result) for result in results]
        self.assertEqual(max(start + size for start, size in zip(starts, sizes)) - min(starts), sum(sizes))

    def test_each_kind_of_view_keeps_its_memory_until_it_goes(self):
        for take in (memoryview, lambda b: b[:], numpy.asarray, numpy.from_dlpack, lambda b: b.arrays()[0]):
            with Daemon("--device", "none") as daemon:
                with thaw.Client(daemon.socket) as client:
                    view = take(client.decode(FRAME))
                    client.decode_many([zstd(bytes(len(TEXT)))] * 5)
                self.assertRaisesRegex(ValueError, "closed", client.decode, FRAME)
                gc.collect()
                self.assert_same(bytes(view), TEXT)
                self.assertEqual(daemon.status()["clients"], 2)
                del view
                wait_until(lambda: daemon.status()["clients"] == 1, "the connection's end")

    def test_dlpack_lends_the_same_memory_in_both_versions(self):
        result = self.client.decode(FRAME)

        class Legacy:
            def __dlpack__(self, stream=None):
                return result.__dlpack__(stream=stream)

        for lender in (result, Legacy()):
            lent = numpy.from_dlpack(lender)
            self.assertEqual((lent.ctypes.data, lent.dtype, lent.shape), (address(result), "uint8", (len(TEXT),)))
            self.assertFalse(lent.flags.writeable)
        self.assertEqual(result.__dlpack_device__(), (1, 0))
        copy = numpy.from_dlpack(result, copy=True)
        copy[0] ^= 1
        self.assertEqual((result, copy[1:].tobytes()), (TEXT, TEXT[1:]))
        self.assertRaises(BufferError, result.__dlpack__, dl_device=(2, 0))

    def test_memory_is_reused_and_nothing_leaks(self):
        def use():
            results = self.client.decode_many([FRAME, spoil(FRAME), compress_zeros])
            results[0].__dlpack__(), results[0].__dlpack__(max_version=(1, 0)), results[0].outputs
            self.assertRaises(thaw.DataError, self.client.decode, b"junk")
            return address(results[0])

        compress_zeros = compress(bytes(100_000))
        gc.disable()  # no cycle may be what frees them
        self.addCleanup(gc.enable)
        warm = [use() for _ in range(5)][-1]
        tracemalloc.start()
        self.addCleanup(tracemalloc.stop)
        self.assertEqual({use() for _ in range(500)}, {warm})
        sys._clear_type_cache()  # it holds the names that were looked up
        self.assertLess(tracemalloc.get_traced_memory()[0], 10_000)

    def test_no_more_than_keep_memory_stays_when_results_go(self):
        frame = zstd(bytes(3 << 20))
        with Daemon("--device", "none") as daemon, thaw.Client(daemon.socket, keep_memory=8 << 20) as client:
            results = [client.decode(frame) for _ in range(10)]
            self.assertGreaterEqual(daemon.status()["region_bytes"], 30 << 20)
            del results
            self.assertIn(daemon.status()["region_bytes"], range(3 << 20, (8 << 20) + 1))

    def test_odd_and_empty_sizes_need_no_kept_memory(self):
        texts = [b"", b"a", TEXT[:4097]]
        with thaw.Client(keep_memory=0) as client:
            self.assertEqual([client.decode(zstd(text)) for text in texts], texts)
            self.assert_error(client.decode_many([b""])[0], "TRUNCATED")

    def test_many_small_results_share_few_regions(self):
        frame = zstd(TEXT[:10_000])
        with Daemon("--device", "none") as daemon, thaw.Client(daemon.socket) as client:
            results = [client.decode(frame) for _ in range(3000)]
            self.assertLess(daemon.status()["regions"], 12)
            self.assertEqual(results, [TEXT[:10_000]] * 3000)

    def test_kept_memory_gives_way_under_the_daemons_limit(self):
        with Daemon("--device", "none", "--set", "max-region-bytes=8M") as daemon, thaw.Client(daemon.socket) as client:
            for mebibytes in (3, 4, 5, 6):
                self.assertEqual(len(client.decode(zstd(bytes(mebibytes << 20)))), mebibytes << 20)
            with self.assertRaises(thaw.Error) as caught:
                client.decode(zstd(bytes(9 << 20)))
            self.assert_error(caught.exception, "LIMIT")


if __name__ == "__main__":
    unittest.main()
