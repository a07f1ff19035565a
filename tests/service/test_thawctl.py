#!/usr/bin/env python3
"""thawctl(1) against a real daemon."""

import json
import os
import random
import statistics
import subprocess
import unittest
from typing import Any

import wire
from chunk_support import by_blosc
from cli_support import SharedDaemonTest, ToolTest, compress, run, sample
from harness import PATIENCE, SANITIZED, Daemon, program, wait_until

DATA = sample(200_000)
FRAME = compress(DATA)
KIB = 1024
CORES = len(os.sched_getaffinity(0))


class JsonTest(SharedDaemonTest):
    def ask(self, *arguments: Any) -> Any:
        return json.loads(self.assert_quiet(self.thawctl(*arguments, "--json")))

    def text(self, *arguments: Any) -> str:
        return self.assert_quiet(self.thawctl(*arguments)).decode()

    def bench(self, *arguments: str) -> Any:
        self.write("data", DATA)
        return self.ask("bench", "data", *arguments)


class Status(JsonTest):
    def test_status_counts_the_work(self) -> None:
        self.assert_quiet(self.thaw("-t", input=FRAME * 3))
        self.assert_fails(self.thaw("-t", input=b"rubbish"), "not in a known")
        status = self.ask("status")
        self.assertEqual(status["frames"], {"opencl": 0, "cpu": 3, "failed": 1})
        self.assertEqual((status["pid"], status["bytes"]["out"]), (self.daemon.pid, 3 * len(DATA)))
        text = self.text("status")
        for part in (f"pid {self.daemon.pid},", "0 by opencl, 3 by cpu, 1 failed", "585.9 KiB out"):
            self.assertIn(part, text)

    def test_status_shows_what_clients_hold(self) -> None:
        with wire.Client(self.daemon.socket) as client, client.share(1, 2048 * KIB):
            self.assertEqual(client.call(wire.Type.LOAD, wire.load(1, DATA[:3 * KIB])).status, 0)
            self.assertRegex(self.text("status"), r"users 1, refusals for a limit 0\n"
                             r"held +regions 1 \(2 MiB\), dictionaries 1 \(3 KiB\), streams 0 ")

    def test_bad_command_lines(self) -> None:
        for arguments, cause in {
            (): "name a command", ("frob",): "unknown command 'frob'", ("status", "x"): "status takes no file",
            ("explain",): "explain takes one or more", ("bench", "a", "b"): "bench takes one file",
            ("status", "--runs", "2"): "--runs is an option of bench", ("devices", "-D", "x"): "option of explain",
            ("bench", "a", "--clients", "0"): "--clients takes a number from 1 to 1000, not '0'",
            ("bench", "a", "--level", "23"): "--level takes a number", ("bench", "a", "--total"): "needs a value",
            ("bench", "a", "--engine", "cpu,"): "unknown engine ''",
            ("metrics", "--json"): "--json does not go with metrics", ("status", "--dot"): "--dot is an option of",
            ("explain", "a", "--dot", "--json"): "--json does not go with --dot",
            ("status", "--format", "lz4"): "--format is an option of explain and bench",
            ("explain", "a", "--format", "bgzf"): "unknown format 'bgzf'",
            ("bench", "a", "--format", "xz"): "unknown format 'xz'",
            ("bench", "a", "--format", "openzl"): "--format openzl needs --compressed",
            ("bench", "a", "--level", "13", "--format", "gzip"): "--level takes a number from 1 to 12",
            ("bench", "a", "--format", "snappy", "--checksum"): "--format snappy has no checksum",
            ("bench", "a", "--format", "lz4", "--dictionary", "1K"): "--dictionary needs --format zstd",
            ("bench", "a", "--compressed", "--level", "1"): "--level does not go with --compressed",
        }.items():
            self.assert_fails(self.thawctl(*arguments), cause)

    def test_help_and_version(self) -> None:
        self.assertIn("--frame-size SIZE", self.text("--help"))
        self.assertEqual(self.text("--version"), f"thawctl {self.daemon.status()['version']}\n")

    def test_a_failed_write_is_reported(self) -> None:
        with open("/dev/full", "wb") as full:
            self.assert_fails(self.thawctl("status", stdout=full), "cannot write standard output: No space left")


class Metrics(JsonTest):
    def test_the_daemon_s_counts_as_prometheus_text(self) -> None:
        self.assert_quiet(self.thaw("-t", input=FRAME * 3))
        lines = self.text("metrics").splitlines()
        self.assertIn("# TYPE thaw_frames_total counter", lines)
        self.assertIn('thaw_frames_total{format="zstd",engine="cpu"} 3', lines)

    def test_no_daemon_is_started_for_it(self) -> None:
        environment = {k: v for k, v in os.environ.items() if k != "THAW_SOCKET"} | {"XDG_RUNTIME_DIR": self.folder}
        self.assert_fails(run([program("thawctl"), "metrics"], env=environment), "no thaw daemon")
        self.assertEqual(self.listing(), [])


class Bench(JsonTest):
    def test_every_run_goes_through_the_daemon(self) -> None:
        before = self.daemon.status()
        report = self.bench("--total", "1000K", "--frame-size", "16K", "--clients", "3", "--runs", "3", "--passes",
                            "2", "--engine", "cpu,auto", "--engine", "cpu", "--checksum", "--level", "1")
        after = self.daemon.status()
        frames, rounds = 63, 2 * (1 + 3) * 2  # engines, runs with the warm-up, passes
        self.assertEqual(after["frames"]["cpu"] - before["frames"]["cpu"], frames * rounds)
        self.assertEqual(after["bytes"]["out"] - before["bytes"]["out"], 1000 * KIB * rounds)
        self.assertEqual(after["bytes"]["in"] - before["bytes"]["in"], report["workload"]["compressed_bytes"] * rounds)

        rows = [(row["decoder"], row.get("engine"), row["processes"]) for row in report["results"]]
        peers = [("libzstd", None, count) for count in sorted({1, min(CORES, frames)})]
        self.assertEqual(rows, [("thaw", "cpu", 3), ("thaw", "auto", 3), *peers])
        self.assertEqual(report["results"][1]["frames"], {"opencl": 0, "cpu": frames * 3 * 2})
        for row in report["results"]:
            self.assertEqual((row["bytes"], row["seconds"]), (2000 * KIB, statistics.median(row["run_seconds"])))
            self.assertAlmostEqual(row["gb_per_second"], row["bytes"] / row["seconds"] / 1e9, places=5)
            latency = row["latency_seconds"]
            self.assertTrue(0 < latency["p50"] <= latency["p99"] <= max(row["run_seconds"]), row)

    def test_one_frame_means_one_process(self) -> None:
        report = self.bench("--total", "3M", "--frame-size", "3M", "--clients", "8", "--runs", "1")
        self.assertEqual(report["workload"]["frames"], 1)
        self.assertEqual([(row["decoder"], row["processes"]) for row in report["results"]],
                         [("thaw", 1), ("libzstd", 1)])

    def test_a_dictionary_shrinks_the_frames_and_adds_a_peer(self) -> None:
        common = ["--total", "150K", "--frame-size", "1K", "--runs", "1", "--clients", "7"]
        plain, trained = self.bench(*common, "--no-peers"), self.bench(*common, "--dictionary", "4K")
        self.assertEqual([row["decoder"] for row in plain["results"]], ["thaw"])
        self.assertEqual(trained["workload"]["dictionary_bytes"], 4 * KIB)
        self.assertLess(trained["workload"]["compressed_bytes"], 0.9 * plain["workload"]["compressed_bytes"])
        self.assertIn(("libzstd", 7), [(row["decoder"], row["processes"]) for row in trained["results"]])

    def test_in_flight_bounds_the_requests(self) -> None:
        common = ["--total", "256K", "--frame-size", "4K", "--clients", "1", "--no-peers", "--scattered"]
        self.assertEqual(self.bench(*common, "--in-flight", "16K")["workload"]["request_frames"], 4)
        report = self.bench(*common, "--in-flight", "1", "--request-frames", "5", "--runs", "1")
        row = report["results"][0]  # its 13 requests go one by one, so the slower seven fit in the run
        self.assertLessEqual(7 * row["latency_seconds"]["p50"], row["seconds"])

    def test_more_requests_than_the_daemon_takes_at_once(self) -> None:
        report = self.bench("--total", "150K", "--frame-size", "32", "--request-frames", "1", "--clients", "1",
                            "--runs", "1", "--no-peers")
        self.assertEqual(report["results"][0]["frames"]["cpu"], 4800)

    def test_each_format_beside_its_library(self) -> None:
        for name, library, level in (("lz4", "liblz4", 1), ("lz4-block", "liblz4", 1), ("snappy", "libsnappy", 1),
                                     *((name, "libdeflate", 6) for name in ("deflate", "zlib", "gzip", "bgzf"))):
            with self.subTest(name):
                before = self.daemon.status()["bytes"]
                report = self.bench("--format", name, "--total", "500K", "--frame-size", "150K", "--runs", "1")
                workload, after = report["workload"], self.daemon.status()["bytes"]
                self.assertEqual((workload["format"], workload["level"], workload["frames"]), (name, level, 4))
                self.assertEqual((report["library"]["name"], report["results"][-1]["decoder"]), (library, library))
                self.assertEqual((after["in"] - before["in"], after["out"] - before["out"]),
                                 (2 * workload["compressed_bytes"], 1000 * KIB))
                self.assertLess(workload["compressed_bytes"], 400 * KIB)

    def test_frames_of_several_pieces_that_do_not_shrink(self) -> None:
        self.write("noise", random.Random(1).randbytes(4500 * KIB))
        for name, overhead, slack in (("lz4", 7 + 2 * 4 + 8, 0), ("bgzf", 71 * (26 + 5) + 28, 1000)):
            report = self.ask("bench", "noise", "--format", name, "--checksum", "--total", "4500K", "--runs", "1",
                              "--frame-size", "1G", "--level", "1")
            self.assertAlmostEqual(report["workload"]["compressed_bytes"], 4500 * KIB + overhead, delta=slack)

    def test_ready_made_frames_take_turns(self) -> None:
        for name, plain in (("a", DATA), ("b.c", DATA[:1000])):
            self.write(name, plain)
            self.write(f"{name}.zst", compress(plain))
        report = self.ask("bench", "--compressed", "a.zst", "b.c.zst", "--total", "500K", "--runs", "1")
        self.assertEqual((report["workload"]["frames"], report["workload"]["bytes"]), (5, 3 * len(DATA) + 2000))
        self.assertEqual([(row["decoder"], row["bytes"]) for row in report["results"]], [("thaw", 602_000)])
        report = self.ask("bench", "--compressed", "a.zst", "b.c.zst", "--total", "1", "--format", "zstd")
        self.assertEqual([(row["decoder"], row["bytes"]) for row in report["results"][:2]],
                         [("thaw", 201_000), ("libzstd", 201_000)])
        self.write("a.blosc", by_blosc(DATA))
        report = self.ask("bench", "--compressed", "a.blosc", "--total", "1", "--format", "blosc", "--runs", "1")
        self.assertEqual([(row["decoder"], row["bytes"]) for row in report["results"]], [("thaw", len(DATA))])

    def test_ready_made_frames_need_their_true_originals(self) -> None:
        for name in ("a.zst", "bare", "wrong.zst"):
            self.write(name, FRAME)
        self.write("wrong", DATA[:-1] + b"!")
        for name, cause in (("a.zst", "a: No such file"), ("bare", "bare: it has no suffix"),
                            (".", "not a regular file"), ("wrong.zst", "frame 0: the decoded bytes are wrong")):
            self.assert_fails(self.thawctl("bench", "--compressed", name, "--total", "1"), cause)

    def test_the_table(self) -> None:
        self.write("data", DATA)
        text = self.text("bench", "data", "--total", "1M", "--clients", "2", "--runs", "1")
        self.assertRegex(text, r"frames +16 of 64 KiB, 1 MiB in all; zstd level 3, ratio [2-4]\.\d\d, no checksums")
        self.assertRegex(text, r"device +none\nhost +cores \d+, libzstd 1\.\d+\.\d+")
        self.assertRegex(text, r"\nthaw +auto +2( +\d+\.\d+){4}  cpu\nlibzstd +1( +\d+\.\d+){3}\n")

    def test_failures_name_their_cause(self) -> None:
        self.write("empty", b"")
        self.write("tiny", b"abc")
        self.assert_fails(self.thawctl("bench", "absent"), "absent: No such file")
        self.assert_fails(self.thawctl("bench", "empty"), "empty: there is nothing to compress")
        self.assert_fails(self.thawctl("bench", "tiny", "--total", "1M", "--dictionary", "8K"), "too few frames")
        self.assert_fails(self.thawctl("bench", "tiny", "--total", "1M", "--engine", "opencl"), "no usable OpenCL")

    def test_wrong_bytes_fail_the_run(self) -> None:
        """The test writes into the worker's output region, as a faulty decoder would."""
        self.write("data", DATA)
        command = self.command("thawctl", "bench", "data", "--total", "8M", "--clients", "1", "--runs", "1000")
        with subprocess.Popen(command, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as bench:
            self.addCleanup(bench.kill)
            wait_until(lambda: self.spoil_output(bench.pid) or bench.poll() is not None, "the benchmark to notice")
            self.assertEqual((bench.wait(PATIENCE), bench.communicate()[1]),
                             (1, b"thawctl: frame 0: the decoded bytes are wrong\n"))

    @staticmethod
    def spoil_output(bench: int) -> None:
        try:
            with open(f"/proc/{bench}/task/{bench}/children") as children:
                workers = children.read().split()
            for descriptor in (entry for worker in workers for entry in os.scandir(f"/proc/{worker}/fd")):
                if "memfd:" in os.readlink(descriptor) and descriptor.stat().st_size == 8192 * KIB:
                    with open(descriptor, "r+b") as region:
                        region.write(b"\0")
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            pass  # the worker has just ended


class WithOpenCL(JsonTest):
    daemon_arguments = ()

    def test_devices(self) -> None:
        ready = [device for device in self.ask("devices")["devices"] if device["state"] == "ready"]
        self.assertTrue(ready)
        self.assertIn("{index}: {name} ({type}), ready\n   vendor    {vendor}\n".format(**ready[0]),
                      self.text("devices"))
        self.assertRegex(self.text("devices"),
                         r"programs  core ready, openzl unbuilt, .*\n +batches +\d+, failures 0\n")
        self.assertIn(f"devices ready {len(ready)}, failures 0\n", self.text("status"))

    def test_explain_shows_every_stream_and_dispatch(self) -> None:
        self.write("a.zst", FRAME)
        (plan,) = self.ask("explain", "a.zst")
        self.assertEqual((plan["file"], plan["format"], plan["batch_count"]), ("a.zst", "zstd", 1))
        (batch,) = plan["batches"]
        dispatches = [dispatch for wave in batch["waves"] for dispatch in wave["dispatches"]]
        self.assertEqual(len(dispatches), batch["dispatches"])
        self.assertGreaterEqual(len(dispatches), 3)

        text = self.text("explain", "a.zst")
        self.assertTrue(text.startswith("a.zst: zstd, 1 batch\n"), text)
        for stream in batch["streams"]:
            self.assertRegex(text, r"\n +{index}  {kind} .* {bytes} +{offset}  {name}\n".format(**stream))
        for dispatch in dispatches:
            self.assertIn("{kernel}: runs {runs}, items {items}, groups {groups}".format(**dispatch), text)

    def test_explain_goes_on_after_a_bad_file(self) -> None:
        self.write("bad", b"rubbish")
        self.write(os.fsdecode(b"\xff.zst"), FRAME)
        result = self.thawctl("explain", "--json", "bad", "absent", b"\xff.zst")
        self.assert_fails(result, "bad: not in a known", "absent: No such file")
        self.assertEqual([plan["file"] for plan in json.loads(result.stdout)], [r"\xff.zst"])

    def test_bench_names_the_device_and_times_its_stages(self) -> None:
        report = self.bench("--total", "256K", "--clients", "2", "--runs", "1", "--engine", "opencl", "--stages",
                            "--no-peers")
        (row,) = report["results"]
        ready = [device["name"] for device in self.ask("devices")["devices"] if device["state"] == "ready"]
        self.assertEqual(report["devices"], ready)
        self.assertEqual(row["frames"], {"opencl": 4, "cpu": 0})
        self.assertLess({"plan", "upload", "download"}, set(row["stages"]))
        self.assertEqual(row["stages"]["plan"]["count"], self.daemon.status()["stages"]["plan"]["count"])


class WithoutAnIcd(ToolTest):
    @unittest.skipIf(SANITIZED, "it loads all of the machine's drivers, and sanitizers cannot run Intel's")
    @unittest.skipIf("THAW_TEST_DRIVER" in os.environ, "an NVIDIA driver may seem to be there")
    def test_nvidias_library_is_asked_without_an_icd_file_unless_the_vendors_are_chosen(self) -> None:
        stand_in = b"""#include <stdio.h>
            #include <string.h>
            static int list(void) { return fclose(fopen(ASKED, "w")) - 1; }
            void *clGetExtensionFunctionAddress(const char *name) { return strstr(name, "IDs") ? (void *)list : 0; }"""
        asked, library = self.folder / "asked", self.folder / "libnvidia-opencl.so.1"
        self.assert_quiet(run(["cc", "-shared", "-fPIC", f'-DASKED="{asked}"', "-xc", "-", "-o", library],
                              input=stand_in))
        for vendors in (str(self.folder), ""):
            env = {"LD_LIBRARY_PATH": str(self.folder), "OCL_ICD_VENDORS": vendors}
            with Daemon("--device", "no such device", env=env) as daemon:
                run([program("thawctl"), "--socket", daemon.socket, "devices"])
            self.assertEqual(asked.exists(), not vendors)

    def test_opencl_fails_with_the_cause_and_auto_works(self) -> None:
        with Daemon(env={"OCL_ICD_VENDORS": str(self.folder)}) as daemon:
            thaw, thawctl = ([program(name), "--socket", daemon.socket] for name in ("thaw", "thawctl"))
            self.assert_fails(run([*thaw, "--engine", "opencl"], input=FRAME), "no usable OpenCL.*thawctl devices")
            self.assert_same(self.assert_quiet(run(thaw, input=FRAME)), DATA)
            answer = json.loads(self.assert_quiet(run([*thawctl, "devices", "--json"])))
            text = self.assert_quiet(run([*thawctl, "devices"])).decode()
        self.assertEqual(answer["devices"], [])
        self.assertIn("ICD", json.dumps(answer["problems"]))
        problems = "".join("problem: {cause}\n    fix: {fix}\n".format(**problem) for problem in answer["problems"])
        self.assertEqual(text, "no OpenCL device\n" + problems)


if __name__ == "__main__":
    unittest.main()
