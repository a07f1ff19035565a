#!/usr/bin/env python3
"""What programs built against libthaw rely on: its numbers, layouts and symbols, and the manual's example."""

import os
import re
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import SOURCE, Daemon, program

SIZES = {
    "wire_header": 16, "wire_hello": 16, "wire_welcome": 72, "wire_ack": 8, "wire_id": 8, "wire_region": 16,
    "wire_range": 24, "wire_dictionary": 32, "wire_params": 16, "wire_item": 64, "wire_decode": 8, "wire_results": 16,
    "wire_result": 24, "wire_output": 32, "wire_cancel": 8, "wire_stream": 24, "wire_feed": 56, "wire_progress": 48,
    "wire_query": 48, "wire_device_region": 32, "wire_filter": 24, "wire_axis": 24, "wire_stage": 992,
    "wire_placement": 24, "wire_block": 328, "wire_checkpoint": 368, "wire_checkpoint_list": 8, "filter": 24,
    "axis": 24,
}
SIZES_WITH_64_BIT_POINTERS = {"connect_options": 16, "params": 40, "result": 48, "item": 80, "progress": 48,
                              "device_memory": 40, "output": 48, "outputs": 16, "input": 40, "source": 64,
                              "report": 40, "sink": 40, "stage": 48}

# Each run of names is numbered upwards from its start.
NUMBERS = [
    ("", 0, "OK"),
    ("E_", 1, "INVALID NO_MEMORY SYSTEM NO_DAEMON PERMISSION DISCONNECTED PROTOCOL UNSUPPORTED LIMIT AGAIN TIMEOUT "
              "CANCELLED UNKNOWN_ID ID_IN_USE BAD_REGION RANGE OVERLAP NO_ROOM NO_DEVICE DEVICE DEVICE_MEMORY "
              "SHUTDOWN NO_CPU_ENGINE CRASHED WINDOW_BYTES OUTPUTS"),
    ("E_", 100, "CORRUPT UNKNOWN_FORMAT TRUNCATED TRAILING_DATA CHECKSUM CONTENT_SIZE FRAME_HEADER BLOCK LITERALS "
                "SEQUENCES OFFSET WINDOW DICTIONARY_NEEDED DICTIONARY_WRONG DICTIONARY_CORRUPT VERSION "
                "CUSTOM_CODEC UNKNOWN_CODEC GRAPH SHAPE SIZE_OVERFLOW SCRATCH TOO_DEEP CODEC_HEADER CODEC_DATA "
                "LONG_BITSTREAM HUFFMAN_CODE FEATURE"),
    ("ENGINE_", 0, "AUTO OPENCL CPU"),
    ("FORMAT_", 0, "AUTO ZSTD OPENZL LZ4 LZ4_BLOCK SNAPPY SNAPPY_FRAMED GZIP ZLIB DEFLATE"),
    ("FORMAT_", 20, "STORED"),
    ("FILTER_", 1, "UNSHUFFLE BIT_UNSHUFFLE DELTA BYTE_SWAP FLETCHER32 CRC32C"),
    ("SIZE_", 0, "EXACT BOUND UNKNOWN"),
    ("TOPIC_", 1, "STATUS DEVICES EXPLAIN METRICS"),
    ("OUTPUT_", 0, "SERIAL STRUCT NUMERIC STRING"),
    ("MEMORY_", 1, "OPAQUE_FD DMA_BUF"),
    ("WIRE_", 1, "HELLO REGISTER_REGION UNREGISTER_REGION LOAD_DICTIONARY UNLOAD_DICTIONARY DECODE CANCEL "
                 "OPEN_STREAM FEED_STREAM CLOSE_STREAM QUERY GOODBYE"),
    ("WIRE_", 0x8000, "ACK WELCOME RESULTS PROGRESS STARTED"),
]
INCLUDES = "#include <assert.h>\n#include <thaw/protocol.h>\n#include <thaw/thaw.h>\n"
API = set(re.findall(r"\b(thaw_\w+)\(", (SOURCE / "include/thaw/thaw.h").read_text()))
ADDED_IN_3 = {f"thaw_{name}" for name in ("decode_file", "decode_many", "reader_close", "reader_next", "reader_open",
                                          "reader_report", "reader_seek", "set_kept_memory")}
ADDED_IN_2 = {f"thaw_{name}" for name in
              "collect decode_typed decoded_outputs reap_typed region_import set_recovery strerror_detail".split()}


def words(variable: str, default: str = "") -> list[str]:
    return shlex.split(os.environ.get(variable, default))


def static_library() -> str:
    return program("libthaw.a" if Path(program("libthaw.a")).exists() else ".libs/libthaw.a")


def defined_symbols(*args: str) -> set[str]:
    listing = subprocess.run(["nm", "--defined-only", *args], capture_output=True, text=True, check=True).stdout
    return set(re.findall(r"^\w+ [TDBR] ([a-zA-Z]\S*)$", listing, re.MULTILINE))


class Interface(unittest.TestCase):
    def setUp(self) -> None:
        temporary = tempfile.TemporaryDirectory(prefix="thaw-")
        self.addCleanup(temporary.cleanup)
        self.directory = Path(temporary.name)

    def compile(self, compiler: list[str], name: str, text: str, *args: str) -> str:
        source, output = self.directory / name, str(self.directory / "output")
        source.write_text(text)
        command = [*compiler, "-Wall", "-Wextra", "-Werror", f"-I{SOURCE / 'include'}", str(source), *args]
        done = subprocess.run([*command, "-o", output], capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return output

    def test_numbers_and_layouts_are_pinned(self) -> None:
        facts = [f"sizeof(struct thaw_{name}) == {size}" for name, size in SIZES.items()]
        facts += [f"sizeof(void *) != 8 || sizeof(struct thaw_{name}) == {size}"
                  for name, size in SIZES_WITH_64_BIT_POINTERS.items()]
        facts += [f"THAW_{prefix}{name} == {number}"
                  for prefix, start, names in NUMBERS for number, name in enumerate(names.split(), start)]
        text = INCLUDES + "".join(f'static_assert({fact}, "");\n' for fact in facts)
        self.compile(words("CC", "cc"), "pins.c", text, "-std=c11", "-pedantic", "-Wpadded", "-c")

    def test_headers_serve_cxx(self) -> None:
        text = INCLUDES + "const char *version() { return thaw_version(); }\n"
        output = self.compile(words("CXX", "c++"), "user.cc", text, "-std=c++11", "-pedantic", "-c")
        self.assertIn(" U thaw_version\n", subprocess.check_output(["nm", output], text=True))

    def test_the_version_script_and_the_manual_cover_the_header(self) -> None:
        self.assertEqual(set(re.findall(r"(thaw_\w+);", (SOURCE / "lib/libthaw.map").read_text())), API)
        self.assertLessEqual(API, set(re.findall(r"`(thaw_\w+)`", (SOURCE / "man/libthaw.3.md").read_text())))

    def test_the_shared_library_exports_the_api_alone(self) -> None:
        if not Path(program(".libs/libthaw.so")).exists():
            self.skipTest("no shared library was built")
        self.assertEqual(defined_symbols("-D", program(".libs/libthaw.so")),
                         {f"{name}@@THAW_{1 + (name in ADDED_IN_2) + 2 * (name in ADDED_IN_3)}" for name in API})

    def test_the_static_library_claims_no_other_names(self) -> None:
        names = defined_symbols("-g", static_library())
        self.assertEqual({name for name in names if not name.startswith("thawlib_")}, API)

    def test_the_examples_run(self) -> None:
        texts = re.findall(r"```c\n(.*?)```", (SOURCE / "man/libthaw.3.md").read_text(), re.DOTALL)
        content, file = b"".join(b"line %d\n" % i for i in range(50000)), self.directory / "a.zst"
        frame = subprocess.check_output(["zstd", "--check"], input=content)
        self.assertEqual(len(texts), 2)
        for text in texts:
            example = self.compile(words("CC", "cc"), "example.c", text, *words("CFLAGS"), static_library(), "-pthread",
                                   *words("LDFLAGS"))
            with Daemon("--device", "none") as daemon:
                env = {**os.environ, "THAW_SOCKET": daemon.socket}
                file.write_bytes(frame)
                self.assertEqual(subprocess.check_output([example, file], input=frame, env=env), content)
                file.write_bytes(frame[:-4] + bytes(4))
                done = subprocess.run([example, file], input=file.read_bytes(), env=env, capture_output=True)
            self.assertEqual(done.returncode, 1)
            self.assertIn(b"checksum mismatch", done.stderr)


if __name__ == "__main__":
    unittest.main()
