#!/usr/bin/env python3
"""The daemon's Prometheus text: its values after known work, its form, and its names, which are permanent."""

import gzip
import re
import shutil
import subprocess
import time
import unittest

import wire
from harness import PATIENCE, SOURCE, Daemon, program
from wire import CPU, KIB, MIB, OPENCL, Client, ServerTest, Status, Type

METRICS = 4
CONTENT = wire.sample(100 * KIB)
FRAME = wire.compress(CONTENT)
NAMES = {
    "counter": "frames_total input_bytes_total output_bytes_total errors_total batches_total dispatches_total "
               "device_failures_total cpu_replays_total limit_refusals_total cpu_seconds_total",
    "histogram": "queue_seconds batch_bytes batch_clients",
    "gauge": "build_info uptime_seconds clients users regions region_bytes dictionaries dictionary_bytes streams "
             "window_bytes requests_in_flight items_in_flight in_flight_bytes buffered_bytes device_memory_bytes "
             "device_ready",
}


def text_of(client):
    return client.call(Type.QUERY, wire.query(METRICS)).text


def series(client, prefix=""):
    """The values whose names start so, by the rest of the name, without the labels' quotes."""
    pairs = re.findall(rf"(?m)^thaw_{prefix}(\S*) (\S+)$", text_of(client))
    return {name.replace('"', ""): float(value) for name, value in pairs}


def not_zero(values):
    return {name: value for name, value in values.items() if value}


def decode(client, frame, copies=1, room=MIB, **options):
    """The copies' outputs lie apart as far as the region allows."""
    source, params = wire.span(0, 24 + 64 * copies, len(frame)), wire.params(**options)
    outputs = [wire.span(1, i * room % wire.ENDLESS_ROOM, room) for i in range(copies)]
    request = wire.decode([source + output + params for output in outputs], frame)
    return [result.status for result in client.call(Type.DECODE, request).results]


class OnTheCpu(ServerTest):
    maxDiff = None

    def client(self, *settings):
        self.start(*settings)
        client = self.connect()
        client.share(1, wire.ENDLESS_ROOM)
        return client

    def test_frames_and_bytes_go_by_the_format_that_was_found(self):
        client, member = self.client(), gzip.compress(CONTENT)
        self.assertEqual(decode(client, FRAME, 3) + decode(client, member * 2), [Status.OK] * 4)
        for name, zstd_value, gzip_value in (("frames", 3, 2), ("input_bytes", 3 * len(FRAME), 2 * len(member)),
                                             ("output_bytes", 3 * len(CONTENT), 2 * len(CONTENT))):
            self.assertEqual(not_zero(series(client, f"{name}_total")),
                             {"{format=zstd,engine=cpu}": zstd_value, "{format=gzip,engine=cpu}": gzip_value})
        self.assertEqual(len(series(client, "frames_total")), 20 * 2)
        self.assertEqual(series(client, "errors_total"), {})

    def test_a_streams_later_feeds_keep_its_format(self):
        client, member = self.client(), gzip.compress(CONTENT)
        self.assert_ack(client.call(Type.OPEN, wire.by_id(1) + wire.params()), Status.OK)
        consumed = client.call(Type.FEED, wire.feed(1, member[:999], wire.span(1, 0, MIB))).progress.consumed
        self.assertGreater(series(client)["window_bytes"], 0)
        client.call(Type.FEED, wire.feed(1, member[consumed:], wire.span(1, 0, MIB), wire.END))
        self.assertEqual(not_zero(series(client, "output_bytes_total")), {"{format=gzip,engine=cpu}": len(CONTENT)})

    def test_errors_go_by_format_engine_and_cause(self):
        client = self.client()
        decode(client, FRAME[:-4] + bytes(4), 2)
        decode(client, gzip.compress(CONTENT)[:-20])
        decode(client, FRAME, room=5)
        decode(client, b'"} 1\nthaw_forged 1\n')
        decode(client, FRAME, form=1, dictionary=7)
        decode(client, FRAME, form=200)
        self.assertEqual(series(client, "errors_total"), {
            "{format=zstd,engine=cpu,cause=checksum}": 2, "{format=gzip,engine=cpu,cause=truncated}": 1,
            "{format=zstd,engine=cpu,cause=no_room}": 1, "{format=unknown,engine=cpu,cause=unknown_format}": 1,
            "{format=unknown,engine=none,cause=unknown_id}": 1, "{format=unknown,engine=none,cause=unsupported}": 1})
        self.assertEqual(client.ask()["frames"]["failed"], 7)

    def test_items_wait_for_those_before_them(self):
        client, start = self.client("cpu-threads=1"), time.monotonic()
        decode(client, wire.run_frame(wire.ENDLESS_ROOM), 40, wire.ENDLESS_ROOM)
        elapsed, values = time.monotonic() - start, series(client, "queue_seconds")
        self.assertEqual((values["_count{engine=cpu}"], values["_bucket{engine=cpu,le=+Inf}"]), (40, 40))
        self.assertLessEqual(values["_bucket{engine=cpu,le=1e-05}"], 1)
        self.assertTrue(1e-4 < values["_sum{engine=cpu}"] / 40 < elapsed, values)

    def test_gauges_follow_what_clients_hold(self):
        client = self.client("max-regions=1")
        other = self.connect()
        self.assert_ack(client.offer(wire.region(2, KIB), wire.memfd(KIB)), Status.LIMIT)
        self.assert_ack(other.call(Type.LOAD, wire.load(1, bytes(777))), Status.OK)
        self.assert_ack(other.call(Type.OPEN, wire.by_id(1) + wire.params()), Status.OK)
        client.send(Type.DECODE, wire.endless(1))
        values = series(client)
        wanted = {"clients": 2, "users": 1, "regions": 1, "region_bytes": wire.ENDLESS_ROOM, "dictionaries": 1,
                  "dictionary_bytes": 777, "streams": 1, "requests_in_flight": 1, "items_in_flight": 60000,
                  "limit_refusals_total": 1, "device_ready": 0}
        self.assertEqual({name: values[name] for name in wanted}, wanted)
        for name in ("in_flight_bytes", "buffered_bytes", "uptime_seconds", "cpu_seconds_total"):
            self.assertGreater(values[name], 0, name)

    def test_names_are_pinned_and_in_the_manual(self):
        found = dict(re.findall(r"(?m)^# TYPE (\S+) (\S+)$", text_of(self.client())))
        self.assertEqual(found, {f"thaw_{name}": kind for kind, names in NAMES.items() for name in names.split()})
        manual = (SOURCE / "man/thaw-deploy.7.md").read_text(encoding="utf-8")
        self.assertEqual(set(re.findall(r"`(thaw_\w+)`", manual)), set(found))


class OnADevice(unittest.TestCase):
    maxDiff = None

    @classmethod
    def setUpClass(cls):
        daemon = cls.enterClassContext(Daemon())
        cls.socket, cls.client = daemon.socket, cls.enterClassContext(Client(daemon.socket))
        cls.client.share(1, wire.ENDLESS_ROOM)
        cls.client.socket.settimeout(10 * PATIENCE)  # the kernels may have to be built
        cls.client.ask(wire.DEVICES)
        cls.statuses = decode(cls.client, FRAME, 5, engine=OPENCL) + decode(cls.client, FRAME[:-1], engine=CPU)

    def test_histograms(self):
        self.assertEqual(self.statuses, [Status.OK] * 5 + [Status.TRUNCATED])
        values = series(self.client)
        wanted = {
            "frames_total{format=zstd,engine=opencl}": 5, "device_ready": 1, "batches_total": 1,
            "queue_seconds_count{engine=opencl}": 5,
            "queue_seconds_bucket{engine=opencl,le=+Inf}": 5, "queue_seconds_count{engine=cpu}": 1,
            "batch_bytes_sum{engine=opencl}": 5 * len(CONTENT), "batch_bytes_bucket{engine=opencl,le=262144}": 0,
            "batch_bytes_bucket{engine=opencl,le=1048576}": 1, "batch_clients_bucket{engine=opencl,le=1}": 1,
            "batch_clients_sum{engine=opencl}": 1, "batch_clients_count{engine=opencl}": 1}
        self.assertEqual({name: values[name] for name in wanted}, wanted)
        self.assertGreater(values["queue_seconds_sum{engine=opencl}"], 0)
        self.assertGreater(values["dispatches_total"], 1)

    @unittest.skipUnless(shutil.which("promtool"), "promtool is not installed")
    def test_promtool_accepts_what_thawctl_prints(self):
        text = subprocess.check_output([program("thawctl"), "--socket", self.socket, "metrics"], text=True)
        self.assertIn('thaw_errors_total{format="zstd",engine="cpu",cause="truncated"} 1\n', text)
        run = subprocess.run(["promtool", "check", "metrics"], input=text, capture_output=True, text=True)
        self.assertEqual((run.returncode, run.stdout + run.stderr), (0, ""))


if __name__ == "__main__":
    unittest.main()
