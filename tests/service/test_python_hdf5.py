#!/usr/bin/env python3
"""thaw.arrays.read on HDF5 datasets, against h5py's own values."""

import ctypes
import io
import math
import random
import unittest
import zlib
from unittest import mock

import h5py
import hdf5plugin
import numpy
from arrays_support import CASES, ArrayTest, frames, random_values
from hdf5_support import create, write_random
from python_support import spoil, thaw

VALUES = random_values(random.Random(1), (500, 512), "u2")


class Datasets(ArrayTest):
    def write(self, filters, values=VALUES, chunks=(64, 64), change=lambda dataset: None, **options):
        path = self.folder / f"{len(self.listing())}.h5"
        with h5py.File(path, "w", libver="latest") as file:
            change(create(file, filters, data=values, chunks=chunks, **options))
        return self.enterContext(h5py.File(path))["values"]

    def test_random_datasets_selections_and_destinations(self):
        def case(chance):
            write_random(chance, path := self.folder / "random.h5")
            name, options = chance.choice([(path, {})] * 4 + [(path, {"mode": "r+"}), (path, {"driver": "core"}),
                                                              (io.BytesIO(path.read_bytes()), {})])
            with h5py.File(name, **options) as file:
                dataset, sizes = file["values"], []
                whole = dataset[...]
                self.assert_reads(chance, dataset, whole)
                dataset.id.chunk_iter(lambda chunk: sizes.append(chunk.size))
                may_be_unfiltered = math.prod(dataset.chunks) * dataset.dtype.itemsize in sizes
                with mock.patch("thaw.arrays._read_by_library", wraps=thaw.arrays._read_by_library) as alone:
                    self.assert_reads(chance, dataset, whole, engine="cpu")
                    with mock.patch("thaw.arrays._chunks.MOST_CHUNKS", 3):
                        self.assert_reads(chance, dataset, whole, engine="cpu")
                self.assertTrue(not alone.called or may_be_unfiltered or not sizes, "h5py was asked")

        self.for_seeds(case, 2 * CASES)

    def test_the_index_is_used_for_a_large_part_and_a_small_one_is_left_to_h5py(self):
        dataset = self.write(["shuffle", "gzip"])
        with mock.patch("thaw.arrays._hdf5.Source._read_chunk", side_effect=AssertionError):
            for selection, decoded in ((..., 64), (numpy.s_[:64, :64], 0), (numpy.s_[::64], 0)):
                before = frames(self.daemon)
                self.assert_values(thaw.arrays.read(dataset, selection), VALUES[selection])
                self.assertEqual(frames(self.daemon) - before, decoded)
        with mock.patch("thaw.arrays._hdf5.Source._list_chunks", side_effect=AssertionError):
            self.assert_values(thaw.arrays.read(dataset, numpy.s_[:64, :64], engine="cpu"), VALUES[:64, :64])

    def test_later_small_reads_skip_the_parsing_and_give_the_same_values(self):
        dataset, s = self.write(["shuffle", "gzip"]), numpy.s_
        thaw.arrays.read(dataset, s[:1, :1])
        with mock.patch("thaw.arrays.Selection.parse", side_effect=AssertionError):
            for selection in (s[60:70, 0:64], s[-1, 500:900], s[600:700, 3], s[0:256, 0:512]):
                self.assert_values(thaw.arrays.read(dataset, selection), VALUES[selection])
        for selection in (s[3, 4], s[9:3:-1, 0:5], s[0:5, None], s[-9:500, 0:5], s[5:3, 0:5], s[0:257, 0:512]):
            self.assert_values(thaw.arrays.read(dataset, selection), numpy.asarray(VALUES[selection]))
        self.assertRaisesRegex(IndexError, "out of bounds for axis 0", thaw.arrays.read, dataset, s[500, 0:5])
        self.assertRaisesRegex(IndexError, "not bool", thaw.arrays.read, dataset, s[True, 0:5])
        before = frames(self.daemon)
        thaw.arrays.read(dataset, s[0:500, 0:512])
        self.assertEqual(frames(self.daemon) - before, 64)
        del dataset
        self.assertEqual(thaw.arrays._hdf5._small_reads, {})

    def test_each_chunk_has_its_own_mask(self):
        def change(dataset):
            for mask in range(4):
                chunk = VALUES[:64, 64 * mask:][:, :64].copy()
                stored = (chunk if mask & 1 else chunk.view("u1").reshape(-1, 2).T).tobytes()
                dataset.id.write_direct_chunk((0, 64 * mask), stored if mask & 2 else zlib.compress(stored), mask)

        dataset = self.write(["shuffle", "gzip"], change=change)
        self.assert_values(dataset[...], VALUES)
        self.assert_reads(random.Random(1), dataset, VALUES, engine="cpu")

    def test_an_index_whose_second_axis_grows(self):
        self.assert_values(thaw.arrays.read(self.write(["gzip"], maxshape=(500, None))), VALUES)

    def test_edge_chunks_that_were_stored_without_their_filters(self):
        properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        properties.set_chunk((64, 64))
        self.assertEqual(ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts(ctypes.c_int64(properties.id), 2), 0)
        properties.set_shuffle()
        with h5py.File(self.folder / "edges.h5", "w", libver="latest") as file:
            space = h5py.h5s.create_simple(VALUES.shape)
            h5py.Dataset(h5py.h5d.create(file.id, b"values", h5py.h5t.NATIVE_UINT16, space, properties))[...] = VALUES
        with h5py.File(self.folder / "edges.h5") as file:
            self.assertEqual(file["values"].id.read_direct_chunk((448, 0))[1][:128], VALUES[448, :64].tobytes())
            self.assert_values(thaw.arrays.read(file["values"], engine="cpu"), VALUES)

    def test_what_is_written_and_not_yet_flushed_is_read(self):
        with h5py.File(self.folder / "open.h5", "w") as file:
            dataset = create(file, ["gzip"], shape=VALUES.shape, dtype="u2", chunks=(64, 64), fillvalue=9)
            self.assert_values(thaw.arrays.read(dataset), numpy.full_like(VALUES, 9))
            dataset[:100] = VALUES[:100]
            self.assert_values(thaw.arrays.read(dataset), dataset[...])

    def test_a_file_that_has_been_renamed_is_still_read(self):
        dataset = self.write(["gzip"])
        (self.folder / "0.h5").rename(self.folder / "other.h5")
        (self.folder / "0.h5").write_bytes(bytes(1 << 20))
        self.assert_values(thaw.arrays.read(dataset), VALUES)

    def test_datasets_with_nothing_to_decode_are_read_without_a_warning(self):
        with h5py.File(self.folder / "plain.h5", "w") as file:
            for name, values, chunks in (("contiguous", VALUES, None), ("chunked", VALUES, (64, 64)),
                                         ("scalar", numpy.array(1.5), None)):
                dataset = file.create_dataset(name, data=values, chunks=chunks)
                self.for_seeds(lambda chance: self.assert_reads(chance, dataset, values, engine="cpu"), 3)
            self.assert_values(thaw.arrays.read(file.create_dataset("none", (0, 3), "f4")), numpy.empty((0, 3), "f4"))
            self.assertRaisesRegex(ValueError, "/null in .* has no shape", thaw.arrays.read,
                                   file.create_dataset("null", dtype="f4"))

    def test_a_damaged_chunk_is_named_even_in_a_small_read(self):
        def change(dataset):
            dataset.id.write_direct_chunk((128, 320), spoil(dataset.id.read_direct_chunk((128, 320))[1]))

        for filters in (["shuffle", "gzip"], [hdf5plugin.Zstd(), "fletcher32"]):
            dataset = self.write(filters, change=change)
            for selection in (..., (130, 330)):
                with self.assertRaisesRegex(thaw.DataError, r"^the chunk at \(128, 320\) of /values in .*h5: checksum"):
                    thaw.arrays.read(dataset, selection)

    def test_what_thaw_lacks_goes_to_h5py_with_one_warning(self):
        def fill(dataset):
            dataset[...] = VALUES[:70, :6].reshape(70, 2, 3)

        words = numpy.array([["thaw", "dégel"]] * 70, h5py.string_dtype())
        for pattern, dataset in [
            (r"the filter lzf \(32000\)", self.write([], compression="lzf")),
            (r"the filter scaleoffset \(6\)", self.write([], scaleoffset=0)),
            (r"the filter bzip2 \(307\)", self.write(["shuffle", hdf5plugin.BZip2()])),
            ("the type object", self.write(["gzip"], words, (8, 2))),
            ("the type .*3,", self.write(["gzip"], None, (8, 2), fill, shape=(70, 2), dtype=("u2", 3))),
        ]:
            with self.subTest(pattern), self.assert_one_warning(f"^thaw lacks {pattern}.*, so /values in .*h5 is read"):
                self.assert_values(thaw.arrays.read(dataset, numpy.s_[::-1, 1], engine="cpu"), dataset[...][::-1, 1])

    def test_bytes_are_decoded_whatever_order_they_state(self):
        for stored in (h5py.h5t.STD_I8BE, h5py.h5t.STD_U8BE, h5py.h5t.STD_B8LE):
            def fill(dataset):  # h5py cannot write bitfields
                dataset.id.write(h5py.h5s.ALL, h5py.h5s.ALL, VALUES.astype("u1"), mtype=stored)

            dataset = self.write(["gzip"], None, change=fill, shape=VALUES.shape, dtype=h5py.Datatype(stored.copy()))
            self.assertEqual(dataset.id.get_type(), stored)
            before = frames(self.daemon)
            self.assert_values(thaw.arrays.read(dataset, engine="cpu"), dataset[...])
            self.assertEqual(frames(self.daemon) - before, 64)

    def test_a_type_that_h5py_converts_goes_to_h5py(self):
        narrow = h5py.h5t.STD_I16LE.copy()
        narrow.set_precision(12)
        narrow.set_offset(2)
        values = (VALUES % 100).astype("i2") - 50
        dataset = self.write(["gzip"], values, dtype=h5py.Datatype(narrow))
        with self.assert_one_warning("the stored form of the type int16"):
            self.assert_values(thaw.arrays.read(dataset), values)


if __name__ == "__main__":
    unittest.main()
