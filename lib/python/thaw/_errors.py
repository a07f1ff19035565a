"""libthaw's statuses as exceptions."""

import gzip
import os

_INPUT_STATUSES = range(100, 200)

_HOW_TO_GET_THAWD = (
    "This package was built without the daemon. To get thawd, run `./bootstrap wheel` in thaw's source and install "
    "the wheel that it builds, or install the Debian package from `./bootstrap deb`. "
    "To use a daemon that runs elsewhere on this machine, such as outside a container, set THAW_SOCKET."
)


class Error(Exception):
    """A failure of the service. `status` is libthaw's number, and `name` its name, such as "NO_DAEMON"."""

    # Data loaders raise a worker's exception again from its text alone.
    def __init__(self, message: str, status: int = 0, name: str = "") -> None:
        self.args = (message, status, name)  # OSError would take them for a number, a text and a path
        self.status = status
        self.name = name

    def __str__(self) -> str:
        return str(self.args[0])


class DataError(Error, ValueError):
    """The input cannot be decoded as given."""


class FileError(Error, OSError):
    """A file cannot be read."""


class BadFileError(DataError, gzip.BadGzipFile):
    """A file is damaged, or not compressed."""


class TruncatedFileError(DataError, EOFError):
    """A file is cut short."""


def _kind_of(status: int, name: str, is_of_file: bool) -> type[Error]:
    if status not in _INPUT_STATUSES:
        return DataError if name == "NO_ROOM" else FileError if is_of_file and name == "SYSTEM" else Error
    if not is_of_file:
        return DataError
    return TruncatedFileError if name == "TRUNCATED" else BadFileError


def make_error(status: int, constant: str, text: bytes, is_of_file: bool) -> Error:
    """`constant` is the status's name in C, less THAW_."""
    import shutil  # only here, since it is slow to import

    name = constant.removeprefix("E_")
    message = os.fsdecode(text)
    if name == "NO_DAEMON" and not shutil.which("thawd",
                                                path=os.pathsep.join([os.path.dirname(__file__), *os.get_exec_path()])):
        message += ". " + _HOW_TO_GET_THAWD
    return _kind_of(status, name, is_of_file)(message, status, name)
