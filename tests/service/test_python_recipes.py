#!/usr/bin/env python3
"""The recipes for arrays in thaw-python(7), as they are printed. Without a GPU, CUDA and PyTorch have stand-ins."""

import contextlib
import importlib.util
import os
import random
import re
import sys
import tempfile
import types
import unittest
from unittest import mock

import h5py
import numpy
import xarray
import zarr
from arrays_support import ArrayChecks, frames, random_values
from cuda_support import CudaTest, from_dlpack
from harness import SOURCE, Daemon

FIELD = random_values(random.Random(1), (64, 64, 128), "i2")
CHUNKS = (8, 32, 64)
HAS_GPU = bool(importlib.util.find_spec("torch")) and importlib.import_module("torch").cuda.is_available()


def stand_in_for_torch():
    def loader(dataset, batch_size, shuffle):
        return [dataset[index] for index in reversed(range(len(dataset)))]

    data = types.SimpleNamespace(Dataset=object, DataLoader=loader)
    return types.SimpleNamespace(from_dlpack=from_dlpack, utils=types.SimpleNamespace(data=data))


def on_host(tensor):
    return tensor.cpu().numpy() if HAS_GPU else tensor


class Recipes(ArrayChecks, CudaTest):
    def setUp(self):
        super().setUp()
        self.enterContext(contextlib.chdir(self.enterContext(tempfile.TemporaryDirectory(prefix="thaw-"))))
        self.addCleanup(zarr.config.reset)
        if HAS_GPU:
            self.daemon = self.enterContext(Daemon("--device", "gpu", "--on-demand", "--idle-exit=0"))
            self.enterContext(mock.patch.dict(os.environ, THAW_SOCKET=self.daemon.socket))
        else:
            self.serve_the_process()

    def run_recipe(self, heading):
        """Returns its variables."""
        manual = (SOURCE / "man/thaw-python.7.md").read_text(encoding="utf-8")
        code, variables = re.findall(f"## {heading}\n\n```python\n(.*?)```", manual, re.DOTALL)[0], {}
        if "torch" in code and not HAS_GPU:
            sys.modules["torch"] = stand_in_for_torch()
            self.addCleanup(sys.modules.pop, "torch")
        exec(code, variables)
        return variables

    def test_zarr(self):
        zarr.create_array("field.zarr", data=FIELD, chunks=CHUNKS)
        found = self.run_recipe("Zarr")
        self.assert_values(found["values"], FIELD)
        self.assert_values(on_host(found["tensor"]), FIELD[:8, ::2])
        self.assertEqual(frames(self.daemon), 32 + 4)

    def test_hdf5(self):
        with h5py.File("field.h5", "w") as file:
            file.create_dataset("field", data=FIELD, chunks=CHUNKS, shuffle=True, compression="gzip")
        self.assert_values(self.run_recipe("HDF5 and netCDF-4")["values"], FIELD[..., :100])
        self.assertEqual(frames(self.daemon), 32)

    def test_loader(self):
        zarr.create_array("field.zarr", data=FIELD, chunks=CHUNKS)
        batches = [on_host(batch) for batch in self.run_recipe("A PyTorch loader")["loader"]]
        batches.sort(key=lambda batch: not numpy.array_equal(batch[0], FIELD[0]))
        self.assert_values(numpy.concatenate(batches), FIELD)
        self.assertEqual(frames(self.daemon, "opencl"), 32)

    def test_xarray(self):
        dataset = xarray.Dataset({"temperature": (("time", "y", "x"), FIELD)})
        dataset.to_zarr("weather.zarr", zarr_format=2, encoding={"temperature": {"chunks": CHUNKS}})
        numpy.testing.assert_allclose(self.run_recipe("xarray, and Zarr's own indexing")["means"], FIELD.mean(0))
        self.assertEqual(frames(self.daemon), 32)


if __name__ == "__main__":
    unittest.main()
