#!/usr/bin/env python3
"""The Python package with PyTorch on an NVIDIA GPU. Without both, it is skipped."""

import asyncio
import gc
import importlib.util
import os
import unittest

import numcodecs
import numpy
import zarr
from arrays_support import ArrayTest, frames, random_selection
from cli_support import compress, sample
from harness import PATIENCE
from python_support import ClientTest, python, spoil, thaw, zstd
from zarr_support import random_array

import thaw.zarr  # noqa: F811

torch = importlib.import_module("torch") if importlib.util.find_spec("torch") else None

TEXTS = [sample(size, size) for size in (65536, 1, 4098, 300_001, 1000)]
FRAMES = [zstd(text) for text in TEXTS]


def on_host(result):
    return torch.from_dlpack(result).cpu().numpy().tobytes()


class Dataset:
    def __init__(self, client):
        self.client = client

    def __len__(self):
        return len(FRAMES)

    def __getitem__(self, index):
        return torch.from_dlpack(self.client.decode(FRAMES[index]))


@unittest.skipUnless(torch and torch.cuda.is_available(), "PyTorch has no GPU")
class Torch(ClientTest):
    daemon_arguments = ("--device", "gpu", "--on-demand", "--idle-exit=0")

    def test_from_dlpack_makes_no_copy(self):
        allocated = torch.cuda.memory_allocated()
        results = self.client.decode_many(FRAMES, device="cuda")
        tensors = [torch.from_dlpack(result) for result in results]
        self.assertEqual(torch.cuda.memory_allocated(), allocated)
        self.assertEqual([on_host(result) for result in results], TEXTS)
        self.assertEqual({(result.device, result.engine) for result in results}, {("cuda:0", "opencl")})
        self.assertEqual({(tensor.device, tensor.dtype) for tensor in tensors}, {(torch.device("cuda:0"), torch.uint8)})

        # A write through one tensor shows in another that is made afterwards, from either form of capsule.
        tensors[0].fill_(7)
        for again in (torch.from_dlpack(results[0]), torch.from_dlpack(results[0].__dlpack__())):
            self.assertEqual((again.data_ptr(), on_host(again)), (tensors[0].data_ptr(), b"\7" * 65536))
        self.assertEqual(tensors[2].view(torch.bfloat16).shape, (2049,))
        self.assertRaisesRegex(BufferError, "on cuda:0", memoryview, results[0])

    def test_bad_empty_and_unsized_items(self):
        inputs = [spoil(FRAMES[0]), compress(b""), compress(bytes(3 << 20)), compress(TEXTS[3])]
        bad, *good = asyncio.run(self.client.decode_many_async(inputs, device=torch.device("cuda", 0)))
        self.assert_error(bad, "CHECKSUM")
        self.assertEqual([on_host(result) for result in good], [b"", bytes(3 << 20), TEXTS[3]])

    def test_memory_is_not_reused_under_a_queued_kernel(self):
        other = zstd(bytes(65536))
        tensor = torch.from_dlpack(self.client.decode(FRAMES[0], device="cuda"))
        place = tensor.data_ptr()
        with torch.cuda.stream(torch.cuda.Stream()):
            copy = tensor.clone().zero_()
            torch.cuda._sleep(500_000_000)
            copy.copy_(tensor)
        del tensor
        self.assertEqual(torch.from_dlpack(self.client.decode(other, device="cuda")).data_ptr(), place)
        torch.cuda.synchronize()
        self.assertEqual(on_host(copy), TEXTS[0])

    def test_a_tensor_keeps_its_memory_and_then_gives_it_back(self):
        frame = zstd(bytes([5]) * (256 << 20))
        with thaw.Client() as client:
            tensor = torch.from_dlpack(client.decode(frame, device="cuda"))
        gc.collect()
        self.assertEqual([extreme.item() for extreme in tensor.aminmax()], [5, 5])
        free = torch.cuda.mem_get_info()[0]
        del tensor
        self.assertGreaterEqual(torch.cuda.mem_get_info()[0] - free, 256 << 20)

    def test_data_loader_workers_use_the_parents_client(self):
        loader = torch.utils.data.DataLoader(Dataset(self.client), batch_size=None, num_workers=3, timeout=PATIENCE,
                                             multiprocessing_context="fork")
        self.assertEqual([tensor.numpy().tobytes() for tensor in loader], TEXTS)

    def test_a_forked_child_is_told_to_be_spawned(self):
        ended = python("""if True:
            import os, sys, thaw
            frame, client = open(sys.argv[1], "rb").read(), thaw.Client()
            kept = client.decode(frame, device="cuda")
            if os.fork() == 0:
                del kept
                print(len(client.decode(frame)))
                try:
                    client.decode(frame, device="cuda:0")
                except thaw.Error as error:
                    print(error)
            else:
                os.wait()
                print(len(client.decode(frame, device="cuda")))
        """, self.write("a.zst", FRAMES[0]), env={**os.environ, "PYTHONWARNINGS": "ignore"})
        self.assertEqual((ended.returncode, ended.stderr), (0, ""))
        self.assertRegex(ended.stdout, r"^65536\n.*spawn it instead\)\n65536\n$")


@unittest.skipUnless(torch and torch.cuda.is_available(), "PyTorch has no GPU")
class Arrays(ArrayTest):
    daemon_arguments = Torch.daemon_arguments
    values = numpy.random.default_rng(1).integers(0, 99, (50, 60, 7), "i2")

    def test_random_arrays_into_new_and_strided_tensors(self):
        def case(chance):
            array, whole = random_array(chance, self.folder, ["?", "u1", ">i2", "<f2", "<f4", ">f8", "<c8"])
            selection = random_selection(chance, whole.shape)
            expected = numpy.asarray(whole.astype(whole.dtype.newbyteorder("="))[selection])
            tensor = torch.from_dlpack(thaw.arrays.read(array, selection, device="cuda"))
            self.assert_values(tensor.cpu().numpy(), expected)
            wider = torch.zeros((*tensor.shape, 2), dtype=tensor.dtype, device="cuda")
            if tensor.numel() > 0:
                thaw.arrays.read(array, selection, out=wider[..., 1])
            self.assert_values(wider.cpu().numpy(), numpy.stack([numpy.zeros_like(expected), expected], -1))

        self.for_seeds(case)

    def test_what_zarr_has_to_read_reaches_the_gpu(self):
        array = zarr.create_array({}, data=self.values, chunks=(16, 16, 7), zarr_format=2, compressors=numcodecs.BZ2())
        with self.assert_one_warning("bz2"):
            tensor = torch.from_dlpack(thaw.arrays.read(array, numpy.s_[:, ::-2], device="cuda"))
        self.assert_values(tensor.cpu().numpy(), self.values[:, ::-2])

    @unittest.skipUnless(importlib.util.find_spec("cupy"), "Zarr's GPU buffers need CuPy")
    def test_zarrs_gpu_buffers(self):
        for name, layout in (("new", {}), ("old", {"zarr_format": 2, "order": "F"})):
            zarr.create_array(self.folder / name, data=self.values, chunks=(16, 16, 7), **layout)
            before = frames(self.daemon, "opencl")
            with zarr.config.set(thaw.zarr.CONFIG), zarr.config.enable_gpu():
                array = zarr.open_array(self.folder / name)
                self.assert_values(array[3:, ::2].get(), self.values[3:, ::2])
                self.assert_values(array.oindex[[3, 40], 5:9].get(), self.values[[3, 40], 5:9])
            self.assertEqual(frames(self.daemon, "opencl") - before, 16 + 2)


if __name__ == "__main__":
    unittest.main()
