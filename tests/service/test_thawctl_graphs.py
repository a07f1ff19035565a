#!/usr/bin/env python3
"""thawctl explain on OpenZL frames, and its drawings as Graphviz reads them."""

import json
import os
import unittest
from typing import Any
from xml.etree import ElementTree

from openzl_support import OpenZLTest

# isort: split
import openzl.ext as zl
from cli_support import compress as compress_zstd
from cli_support import run, sample
from openzl_frames import NUMERIC, SERIAL, STRING, Column, compress

TEXT = sample(6000)
COLUMNS = [Column(SERIAL, 1, TEXT), Column(NUMERIC, 4, b"".join((i * i).to_bytes(4, "little") for i in range(2000))),
           Column(STRING, 0, TEXT, (6).to_bytes(4, "little") * 1000)]
FRAME = compress(COLUMNS, zl.graphs.Compress())


class Explain(OpenZLTest):
    daemon_arguments = ("--device", "none")

    def explain(self, *arguments: Any) -> bytes:
        return self.assert_quiet(self.thawctl("explain", *arguments))

    def test_outputs_are_listed(self) -> None:
        self.write("a.zl", FRAME)
        (plan,) = json.loads(self.explain("--json", "a.zl"))
        self.assertEqual([(output["type"], output["width"], output["count"], output["size"])
                          for output in plan["outputs"]],
                         [("serial", 1, 6000, 6000), ("numeric", 4, 2000, 8000), ("string", 0, 1000, 10000)])
        self.assertEqual(self.explain("a.zl").decode().splitlines()[:4], [
            "a.zl: openzl, 1 batch", "  output 0: serial, width 1, count 6000, 6000 bytes",
            "  output 1: numeric, width 4, count 2000, 8000 bytes", "  output 2: string, count 1000, 10000 bytes"])

    def draw(self, frame: bytes) -> tuple[Any, dict[str, Any], list[tuple[str, str]]]:
        """The plan's batch, and the nodes and edges that Graphviz lays out."""
        self.write("frame", frame)
        (batch,) = json.loads(self.explain("--json", "frame"))[0]["batches"]
        drawing = json.loads(self.assert_quiet(run(["dot", "-Tjson0"], input=self.explain("--dot", "frame"))))
        parts = drawing["objects"]
        return (batch, {part["name"]: part for part in parts if "pos" in part},
                [(parts[edge["tail"]]["name"], parts[edge["head"]]["name"]) for edge in drawing["edges"]])

    def test_every_launch_stands_in_its_wave_with_its_streams(self) -> None:
        for frame in (FRAME, compress_zstd(TEXT)):
            batch, nodes, edges = self.draw(frame)
            x = {name: float(node["pos"].split(",")[0]) for name, node in nodes.items()}
            waves = [x[f"b0w{wave}"] for wave in range(len(batch["waves"]))]
            self.assertEqual(waves, sorted(set(waves)))
            launches = {f"b0r{number}": step for number, step in enumerate(batch["runs"]) if step.get("kernel")}
            self.assertGreater(len(launches), 3)
            self.assertEqual({name: (x[name], nodes[name]["label"]) for name in nodes if name.startswith("b0r")},
                             {name: (waves[step["wave"]], r"{name}\n{kernel}".format(**step))
                              for name, step in launches.items()})
            shown = {stream["index"] for stream in batch["streams"]
                     if stream["name"] not in ("tables", "fault", "faults", "secret")}
            self.assertCountEqual([edge for edge in edges if launches.keys() & edge], [
                *((f"b0s{i}", name) for name, step in launches.items() for i in step["inputs"] if i in shown),
                *((name, f"b0s{i}") for name, step in launches.items() for i in step["outputs"] if i in shown)])

    def test_a_conversion_is_an_edge_between_aliases(self) -> None:
        _, nodes, edges = self.draw(compress(COLUMNS[1:2], lambda z: zl.nodes.DeltaInt()(z, zl.graphs.Zstd())))
        labels = [(nodes[tail]["label"].split(": ")[-1], nodes[head]["label"].split(": ")[-1]) for tail, head in edges]
        self.assertIn((r"zstd\nserial, 7996 x 1", r"convert_num_to_serial_le\nnumeric, 1999 x 4"), labels)

    def test_a_file_s_name_stays_text(self) -> None:
        name = b'a"; b [x=\\N &lt; \xff\n\\'
        self.write(os.fsdecode(name), FRAME)
        picture = ElementTree.fromstring(self.assert_quiet(run(["dot", "-Tsvg"], input=self.explain("--dot", name))))
        self.assertIn(r'a"; b [x=\\N &lt; \xff\x0a\\: openzl', [part.text for part in picture.iter()])


if __name__ == "__main__":
    unittest.main()
