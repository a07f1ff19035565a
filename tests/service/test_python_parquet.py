#!/usr/bin/env python3
"""Pages of Parquet files that pyarrow wrote, in four codecs, as one decode_many."""

import io
import unittest
from typing import NamedTuple

import numpy
import pyarrow
import pyarrow.parquet
from python_support import ClientTest

# Parquet's LZ4_RAW, which pyarrow writes for "lz4", is a block with no frame and no size.
FORMATS = {"snappy": "snappy", "zstd": "zstd", "gzip": "gzip", "lz4": "lz4-block"}
ROWS = 30_000
NUMBERS = numpy.arange(ROWS, dtype="<i8") ** 2 % 1009
TABLE = pyarrow.table({
    "number": NUMBERS,
    "word": [f"word {row * row % 301}" if row % 7 else None for row in range(ROWS)],
    "noise": numpy.random.default_rng(1).random(ROWS),
    "same": numpy.zeros(ROWS),
}).cast(pyarrow.schema([pyarrow.field("number", "int64", nullable=False), ("word", "string"), ("noise", "double"),
                        ("same", "double")]))


def read_varint(file):
    value = shift = 0
    while True:
        byte = file.read(1)[0]
        value |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            return value


def read_struct(file):
    """As much of Thrift's compact protocol as page headers use. The fields, by number."""
    fields, number = {}, 0
    while head := file.read(1)[0]:
        number += head >> 4
        match head & 0xF:
            case 1 | 2 as kind:
                fields[number] = kind == 1
            case 5 | 6:
                fields[number] = read_varint(file) // 2  # none is negative
            case 8:
                fields[number] = file.read(read_varint(file))
            case 12:
                fields[number] = read_struct(file)
            case kind:
                raise AssertionError(f"a field of type {kind}")
    return fields


class Page(NamedTuple):
    column: str
    body: bytes
    size: int
    compressed: bool


def pages(codec, version):
    file = io.BytesIO()
    pyarrow.parquet.write_table(TABLE, file, compression=codec, data_page_size=16 << 10, use_dictionary=["word"],
                                data_page_version=version)
    group = pyarrow.parquet.read_metadata(file).row_group(0)
    for column in map(group.column, range(group.num_columns)):
        end = file.seek(column.dictionary_page_offset or column.data_page_offset) + column.total_compressed_size
        while file.tell() < end:
            header = read_struct(file)
            second = header.get(8, {})  # in version 2 the levels come first, and are not compressed
            levels = second.get(5, 0) + second.get(6, 0)
            yield Page(column.path_in_schema, file.read(header[3])[levels:], header[2] - levels, second.get(7, True))


class Pages(ClientTest):
    daemon_arguments = ()

    def test_pages_of_four_codecs_equal_those_of_an_uncompressed_file(self):
        items = [(FORMATS[codec], page, plain.body) for version in ("1.0", "2.0") for codec in FORMATS
                 for page, plain in zip(pages(codec, version), pages("none", version), strict=True) if page.compressed]
        formats, stored, expected = zip(*items)
        self.assertGreater(min(map(formats.count, FORMATS.values())), 50)
        for engine in ("cpu", "opencl"):
            with self.subTest(engine):
                results = self.client.decode_many([page.body for page in stored], format=formats,
                                                  sizes=[page.size for page in stored], engine=engine)
                self.assertEqual(results, list(expected))
                self.assertEqual({result.engine for result in results}, {engine})
                column = [result for page, result in zip(stored, results) if page.column == "number"]
                numpy.testing.assert_array_equal(numpy.frombuffer(b"".join(column), "<i8"), numpy.tile(NUMBERS, 8))


if __name__ == "__main__":
    unittest.main()
