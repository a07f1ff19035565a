"""One text as long Deflate streams of every make, for the tests of checkpoints."""

import functools
import gzip
import shutil
import subprocess
import zlib

from cli_support import sample

MIB = 1 << 20
TEXT = b"".join(b"%07d" % number + piece for number, piece in enumerate([sample(59_993)] * 170))
ENCODERS = ("pigz", "igzip -0", "igzip -3", "libdeflate-gzip -1")


def deflate(content: bytes, level: int = 1, wbits: int = 31, **options: int | bytes) -> bytes:
    encoder = zlib.compressobj(level, wbits=wbits, **options)
    return encoder.compress(content) + encoder.flush()


@functools.cache
def gzip_files() -> dict[str, bytes]:
    """igzip -0 writes a single block. Encoders that are not installed are left out."""
    files = {"dynamic blocks": deflate(TEXT), "fixed blocks": deflate(TEXT, strategy=zlib.Z_FIXED),
             "stored blocks": deflate(TEXT, 0),
             "short members": b"".join(gzip.compress(TEXT[at:at + 20_000], 1) for at in range(0, len(TEXT), 20_000))}
    return files | {line: subprocess.check_output([*line.split(), "-c"], input=TEXT)
                    for line in ENCODERS if shutil.which(line.split()[0])}
