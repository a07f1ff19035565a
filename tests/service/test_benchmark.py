#!/usr/bin/env python3
"""The programs in tests/bench measure what they say, and pass no wrong byte. No speed is asserted."""

import json
import os
import struct
import sys
import unittest
from typing import Any

from cli_support import Completed, ToolTest, compress, run, sample
from harness import SOURCE, program

DATA = sample(700_000)


class OnDevice(ToolTest):
    def on_device(self, *arguments: Any) -> Completed:
        cache = os.path.join(os.environ.get("XDG_CACHE_HOME", self.folder), "thaw")
        return run([program("tests/bench/on_device"), "--no-peer", "--runs", "1", "--cache", cache, *arguments],
                   cwd=self.folder)

    def test_frames_that_are_whole_span_batches_or_pause(self) -> None:
        result = self.on_device("--batches", "2", "--copy", self.write("data", DATA), "64K:1M:3", "1M:1M", "gzip:1M:1M")
        self.assertEqual(result.returncode, 0, result.stderr)
        device, whole, spanning, pausing = map(json.loads, result.stdout.splitlines())
        self.assertGreater(device["copy_gb_per_second"], 0)
        self.assertEqual([(row["format"], row["bytes"], row["rounds"] > 1) for row in (whole, spanning, pausing)],
                         [("zstd", 1 << 20, False), ("zstd", 1 << 20, False), ("gzip", 1 << 20, True)])
        self.assertEqual((whole["batches"], spanning["batches"]), (2, 2))
        self.assertIn("zstd_sequences", whole["stage_ms"])
        self.assertIn("lz_keep_history", spanning["stage_ms"])

    def test_a_wrong_byte_fails_the_run(self) -> None:
        self.write("a.zst", compress(DATA[:5000]))
        self.write("a", DATA[:4999] + b"!")
        result = self.on_device(os.devnull, "ready:1:*.zst")
        self.assertEqual(result.returncode, 1)
        self.assertIn(b"on_device: failed: the right bytes", result.stderr)


class OpenZLWorkloads(ToolTest):
    def test_weights_are_rounded_to_bfloat16_and_repeated(self) -> None:
        tensors = {"F32": struct.pack("<3I", 0x3F808000, 0x3F818000, 0xBF808001), "I64": bytes(8),
                   "F16": struct.pack("<e", -2.5), "BF16": b"\x34\x12"}
        header, at = {"__metadata__": {}}, 0
        for kind, data in tensors.items():
            header[kind] = {"dtype": kind, "data_offsets": [at, at := at + len(data)]}
        text = json.dumps(header).encode()
        model = self.write("model.safetensors", struct.pack("<Q", len(text)) + text + b"".join(tensors.values()))
        row = json.loads(self.assert_quiet(run([
            sys.executable, SOURCE / "tests/bench/openzl_workloads.py", self.folder, "--corpus", model,
            "--weights", model, "--only", "weights", "--mib", "1", "--runs", "1"])))
        weights = struct.pack("<5H", 0x3F80, 0x3F82, 0xBF81, 0xC020, 0x1234)
        plain = b"".join(self.read(f"weights/{index:02}") for index in range(16))
        self.assert_same(plain, (weights * 104858)[:1 << 20])
        packed = sum(path.stat().st_size for path in self.folder.glob("*/*.zl"))
        self.assertAlmostEqual(row["ratio"], len(plain) / packed)


if __name__ == "__main__":
    unittest.main()
