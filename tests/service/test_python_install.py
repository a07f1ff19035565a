#!/usr/bin/env python3
"""Installs the Python package as users do, and uses it away from its source."""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
import venv
from pathlib import Path

from cli_support import ToolTest, sample
from harness import SOURCE, Daemon, program, wait_until
from python_support import BUILD_PATIENCE, unsanitized, zstd

TEXT = sample(300_000)
CAT = "import sys, thaw; sys.stdout.buffer.write(thaw.open('text.zst').read())"
SYSTEM_SOCKET = "/run/thaw/thaw.sock"

# Nothing is fetched: this environment's setuptools does the building. Optimising would only take time.
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check", "--no-cache-dir"]
BUILDING = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {"CFLAGS": "-O0"}


def call(*command, **options):
    subprocess.run(command, check=True, env=BUILDING, stdout=subprocess.DEVNULL, timeout=BUILD_PATIENCE, **options)


def copy_source(folder):
    for name in ("include", "lib"):
        shutil.copytree(SOURCE / name, folder / name, symlinks=True, copy_function=shutil.copyfile,
                        ignore=shutil.ignore_patterns("build", "dist", "*.egg-info", "*.o", "*.lo", ".*"))
    for name in ("configure.ac", "LICENSE"):
        shutil.copyfile(SOURCE / name, folder / name)
    call("chmod", "-R", "u+w", folder)


@unsanitized
class Installing(ToolTest):
    @classmethod
    def setUpClass(cls):
        """Installs into a bare environment a wheel that was built from the source distribution."""
        top = Path(cls.enterClassContext(tempfile.TemporaryDirectory(prefix="thaw-")))
        copy_source(top / "source")
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", top, top / "source/lib/python",
             stderr=subprocess.DEVNULL)
        shutil.rmtree(top / "source")
        (cls.wheel,) = top.glob("thaw-*-cp311-abi3-*.whl")
        venv.create(top / "venv", symlinks=False)  # libthaw would find an installed thawd beside the system's Python
        cls.python = top / "venv/bin/python"
        call(*PIP, "--python", cls.python, "install", "--no-index", cls.wheel)

    def cat(self, **environment):
        self.write("text.zst", zstd(TEXT))
        environment = {"PATH": str(self.folder), "XDG_RUNTIME_DIR": str(self.folder), **environment}
        return subprocess.run([self.python, "-S" if "PYTHONPATH" in environment else "-I", "-c", CAT], cwd=self.folder,
                              env=environment, capture_output=True, timeout=BUILD_PATIENCE)

    def test_the_wheel_decodes_a_file(self):
        with Daemon("--device", "none") as daemon:
            self.assert_same(self.assert_quiet(self.cat(THAW_SOCKET=daemon.socket)), TEXT)

    def test_the_wheel_holds_its_types_and_its_licence(self):
        shutil.unpack_archive(self.wheel, self.folder, "zip")
        self.assertLessEqual({"py.typed", "_native.pyi"}, set(os.listdir(self.folder / "thaw")))
        (licence,) = self.folder.glob("*.dist-info/licenses/LICENSE")
        self.assertEqual(licence.read_bytes(), (SOURCE / "LICENSE").read_bytes())

    def test_a_git_url_decodes_a_file(self):
        source = self.folder / "source"
        copy_source(source)
        for step in (["init"], ["add", "."], ["commit", "--message", "All"]):
            call("git", "-c", "user.name=test", "-c", "user.email=test@localhost", *step, cwd=source,
                 stderr=subprocess.DEVNULL)
        call(*PIP, "install", "--no-index", "--no-build-isolation", "--target", self.folder / "site",
             f"git+{source.as_uri()}#subdirectory=lib/python", stderr=subprocess.DEVNULL)
        shutil.rmtree(source)
        with Daemon("--device", "none") as daemon:
            ended = self.cat(THAW_SOCKET=daemon.socket, PYTHONPATH=str(self.folder / "site"))
        self.assert_same(self.assert_quiet(ended), TEXT)

    @unittest.skipIf(os.path.exists(SYSTEM_SOCKET), "this machine has a daemon of its own")
    def test_thawd_is_started_from_path(self):
        script = f'#!/bin/sh\nexec "{program("thawd")}" --device none --set idle-exit=1 "$@"\n'
        self.write("thawd", script.encode()).chmod(0o755)
        self.assert_same(self.assert_quiet(self.cat()), TEXT)
        wait_until(lambda: "thaw.sock" not in self.listing(), "the daemon's exit")

    @unittest.skipIf(os.path.exists(SYSTEM_SOCKET), "this machine has a daemon of its own")
    def test_without_thawd_the_error_says_how_to_get_it(self):
        ended = self.cat()
        self.assertEqual(ended.returncode, 1)
        self.assertRegex(ended.stderr.decode().splitlines()[-1],
                         r"^thaw\.Error: no thaw daemon is listening.* nor on PATH\. .*To get thawd, run `\./bootstrap")


if __name__ == "__main__":
    unittest.main()
