"""Compiles libthaw into the package's extension, so that a wheel needs nothing but libc."""

import re
import shutil
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

HERE = Path(__file__).resolve().parent

# A source distribution holds what it needs of the repository in a folder of its own.
BUNDLE = "repository"
ROOT = HERE / BUNDLE if (HERE / BUNDLE).is_dir() else HERE.parents[1]
C_FOLDERS = ("include/thaw", "lib/base", "lib/framing", "lib/client", "lib/python/native")
VERSION = re.findall(r"AC_INIT\(\[thaw\], \[(.+?)\]", (ROOT / "configure.ac").read_text(encoding="utf-8"))[0]


def c_files(pattern: str) -> list[Path]:
    return sorted(path for folder in C_FOLDERS for path in (ROOT / folder).rglob(pattern))


class BuildExtension(build_ext):
    def build_extension(self, extension: Extension) -> None:
        # Only here does setuptools take files from outside this folder.
        extension.sources = [str(path) for path in c_files("*.c")]
        extension.depends = [str(path) for path in c_files("*.h")]
        super().build_extension(extension)


class SourceDistribution(sdist):
    def make_release_tree(self, base_dir: str, files: list[str]) -> None:
        super().make_release_tree(base_dir, files)
        for path in (*c_files("*.[ch]"), ROOT / "configure.ac"):
            copy = Path(base_dir, BUNDLE, path.relative_to(ROOT))
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)


setup(
    version=VERSION,
    ext_modules=[
        Extension(
            "thaw._native",
            sources=[],
            include_dirs=[str(ROOT), str(ROOT / "include")],
            define_macros=[("_GNU_SOURCE", "1"), ("PACKAGE_VERSION", f'"{VERSION}"')],
            # Hidden, so that it never meets a libthaw.so that the process has loaded.
            extra_compile_args=["-std=c11", "-pthread", "-fvisibility=hidden"],
            extra_link_args=["-pthread"],
            py_limited_api=True,
        )
    ],
    cmdclass={"build_ext": BuildExtension, "sdist": SourceDistribution},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
