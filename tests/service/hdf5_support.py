"""Random HDF5 datasets, written by h5py itself."""

import random
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy
from arrays_support import NUMBERS, random_shapes, random_values

OTHER_TYPES = ["S5", [("a", "<i2"), ("b", ">f8")], h5py.enum_dtype({"a": 0, "b": 1}, "i2")]


def create(file: h5py.File, filters: list[Any], **options: Any) -> h5py.Dataset:
    """Each filter is "gzip", "shuffle", "fletcher32" or one of hdf5plugin's, in the order of writing."""
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    for step in filters:
        if step == "gzip":
            properties.set_deflate(1)
        elif isinstance(step, str):
            getattr(properties, f"set_{step}")()
        else:
            properties.set_filter(step.filter_id, h5py.h5z.FLAG_OPTIONAL, step.filter_options)
    return file.create_dataset("values", dcpl=properties, **options)


def _random_filters(chance: random.Random) -> list[Any]:
    blosc = hdf5plugin.Blosc(chance.choice(["blosclz", "lz4", "lz4hc", "snappy", "zlib", "zstd"]), 3,
                             chance.randrange(3))
    compressors = ["gzip", "gzip", hdf5plugin.Zstd(), hdf5plugin.LZ4(chance.choice([0, 100])), blosc]
    filters = [*chance.sample(compressors, chance.choice([0, 1, 1, 1, 1, 1, 2])),
               *chance.sample(["shuffle", "fletcher32"], chance.randrange(3))]
    filters = list({str(step): step for step in filters}.values())
    chance.shuffle(filters)
    if not filters or chance.random() < 0.3:  # it takes only whole elements, so it comes first
        filters.insert(0, hdf5plugin.Bitshuffle(chance.choice([0, 16]), chance.choice(["none", "lz4", "zstd"])))
    return filters


def write_random(chance: random.Random, path: Path, types: Any = (*NUMBERS, *OTHER_TYPES)) -> None:
    """A dataset "values", of which some chunks may be missing, in any of HDF5's kinds of index."""
    shape, chunks = random_shapes(chance, least_rank=1)
    dtype = numpy.dtype(chance.choice(types))
    most = tuple(chance.choice([None, *[max(extent, length)] * 3]) for extent, length in zip(shape, chunks))
    fill = random_values(chance, (), dtype) if dtype.kind in "iuf" and chance.random() < 0.7 else None
    with h5py.File(path, "w", libver=chance.choice(["earliest", "latest"]),
                   userblock_size=chance.choice([None, 1024])) as file:
        dataset = create(file, _random_filters(chance), shape=shape, dtype=dtype, chunks=chunks, maxshape=most,
                         fillvalue=fill)
        written = chance.choice([..., tuple(slice(*sorted(chance.choices(range(n + 1), k=2))) for n in shape)])
        dataset[written] = random_values(chance, shape, dtype)[written]
