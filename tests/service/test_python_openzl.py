#!/usr/bin/env python3
"""The Python package: OpenZL's typed outputs as NumPy arrays."""

import unittest

import numpy
import openzl.ext as zl
from python_support import ClientTest, thaw

WORDS = [b"thaw", b"", b"a longer string"] * 111
CONTENTS = numpy.frombuffer(b"".join(WORDS), numpy.uint8)
LENGTHS = numpy.array([len(word) for word in WORDS], numpy.uint32)
RECORDS = (numpy.arange(3 * 500) % 7).astype(numpy.uint8).reshape(500, 3)


def compress(*inputs):
    compressor = zl.Compressor()
    compressor.select_starting_graph(zl.graphs.Compress()(compressor))
    context = zl.CCtx()
    context.ref_compressor(compressor)
    context.set_parameter(zl.CParam.FormatVersion, zl.MAX_FORMAT_VERSION)
    return context.compress(list(inputs))


class TypedOutputs(ClientTest):
    daemon_arguments = ()

    def assert_array(self, actual, expected):
        numpy.testing.assert_array_equal(actual, expected, strict=True)
        self.assertEqual((actual.flags.aligned, actual.flags.writeable), (True, False))

    def test_numbers_of_every_width_are_views(self):
        columns = [(numpy.arange(1001) * 77).astype(kind) for kind in ("u1", "u2", "u4", "u8")]
        results = self.client.decode_many(compress(zl.Input(zl.Type.Numeric, column)) for column in columns)
        for result, column in zip(results, columns, strict=True):
            (array,) = result.arrays()
            self.assert_array(array, column)
            self.assertTrue(numpy.shares_memory(array, numpy.frombuffer(result, numpy.uint8)))

    def test_a_frame_with_all_four_types(self):
        odd = numpy.frombuffer(b"serial!", numpy.uint8)
        floats = numpy.linspace(0, 1, 300)
        records = zl.Input(zl.Type.Struct, RECORDS.reshape(3, 500))  # openzl takes the first dimension for the width
        frame = compress(zl.Input(zl.Type.Serial, odd), zl.Input(zl.Type.Numeric, floats.view("u8")),
                         zl.Input(zl.Type.String, CONTENTS, LENGTHS), records)
        result = self.client.decode(frame)
        self.assertEqual(result.outputs, [("serial", 1, 7, 0, 7), ("numeric", 8, 300, 7, 2400),
                                          ("string", 0, 333, 2407, 3441), ("struct", 3, 500, 5848, 1500)])
        serial, numbers, strings, records = result.arrays()
        del result
        self.assert_array(serial, odd)
        self.assert_array(numbers.view("f8"), floats)
        self.assert_array(strings.contents, CONTENTS)
        self.assert_array(strings.lengths, LENGTHS)
        self.assert_array(records, RECORDS)
        self.assertEqual(thaw.decompress(frame), b"".join(map(bytes, (odd, floats, CONTENTS, LENGTHS, RECORDS))))

    def test_empty_outputs(self):
        nothing = numpy.empty(0, numpy.uint8)
        frame = compress(zl.Input(zl.Type.Serial, nothing), zl.Input(zl.Type.Numeric, nothing.view("u4")),
                         zl.Input(zl.Type.String, nothing, nothing.view("u4")))
        serial, numbers, strings = self.client.decode(frame).arrays()
        self.assertEqual([array.shape for array in (serial, numbers, *strings)], [(0,)] * 4)


if __name__ == "__main__":
    unittest.main()
