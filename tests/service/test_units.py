#!/usr/bin/env python3
"""The systemd units and the log, as far as they can be judged without booting; `make check-boot` does the rest."""

import json
import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from harness import PATIENCE, SOURCE, program

HIGHEST_EXPOSURE = 25  # tenths
# What the report calls the settings that break some GPU driver, or would make all clients one user.
LEFT_OPEN = {"PrivateDevices=", "DeviceAllow=", "ProtectClock=", "ProcSubset=", "MemoryDenyWriteExecute=",
             "SystemCallFilter=~@resources", "PrivateUsers=", "RestrictAddressFamilies=~AF_UNIX"}


class InDirectory(unittest.TestCase):
    def setUp(self):
        self.directory = Path(self.enterContext(tempfile.TemporaryDirectory(prefix="thaw-")))


@unittest.skipUnless(shutil.which("systemd-analyze"), "systemd's tools are not installed")
class Units(InDirectory):
    def install(self, folder):
        for unit in (SOURCE / folder).glob("*.s[eo][rc]*"):
            text = unit.read_text().replace("@bindir@", os.path.dirname(program("thawd")))
            (self.directory / unit.name.removesuffix(".in")).write_text(text)
        return sorted(str(path) for path in self.directory.iterdir())

    def run_tool(self, *command):
        run = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE,
                             env={**os.environ, "XDG_RUNTIME_DIR": str(self.directory)})
        self.assertEqual(run.returncode, 0, run.stdout + run.stderr)
        self.assertNotIn("thawd", run.stderr)
        return run.stdout

    def test_the_system_units_are_valid(self):
        units = self.install("systemd")
        self.assertEqual(len(units), 3)
        self.run_tool("systemd-analyze", "verify", "--recursive-errors=no", "--man=no", *units)

    def test_the_user_units_are_valid(self):
        units = self.install("systemd/user")
        self.assertEqual(len(units), 2)
        self.run_tool("systemd-analyze", "--user", "verify", "--recursive-errors=no", "--man=no", *units)

    def test_the_service_is_hardened_but_leaves_gpus_open(self):
        self.install("systemd")
        report = self.run_tool("systemd-analyze", "security", "--offline=true", f"--threshold={HIGHEST_EXPOSURE}",
                               "--json=short", str(self.directory / "thawd.service"))
        self.assertLessEqual(LEFT_OPEN, {setting["name"] for setting in json.loads(report) if setting["set"] is False})
        self.assertNotRegex((self.directory / "thawd.service").read_text(), r"(?m)^Device(Allow|Policy)=")

    def test_sysusers_makes_the_user_and_the_gpus_groups(self):
        (self.directory / "etc").mkdir()
        self.run_tool("systemd-sysusers", f"--root={self.directory}", str(SOURCE / "systemd/thaw.sysusers"))
        groups = [line.split(":") for line in (self.directory / "etc/group").read_text().splitlines()]
        self.assertEqual({group[0]: group[3] for group in groups}, {"thaw": "", "video": "thaw", "render": "thaw"})
        self.assertRegex((self.directory / "etc/passwd").read_text(), r"(?m)^thaw:.*/nologin$")


class Log(InDirectory):
    def logged(self, journal):
        """What thawd says of a bad key, if JOURNAL_STREAM names that file."""
        with open(self.directory / "log", "wb") as log:
            stream = journal.stat()
            subprocess.run([program("thawd"), "--config", os.devnull, "--set", "a\n<0>b=1"], stderr=log,
                           env={**os.environ, "JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}, timeout=PATIENCE)
        return (self.directory / "log").read_text()

    def test_the_journal_gets_one_line_with_its_priority(self):
        self.assertRegex(self.logged(self.directory / "log"), r'\A<3>[^\n]*unknown key "a\\x0a<0>b"[^\n]*\n\Z')

    def test_an_inherited_variable_changes_nothing(self):
        self.assertRegex(self.logged(self.directory), r"\Athawd: error: ")


if __name__ == "__main__":
    unittest.main()
