"""small_openzl_frames.py FOLDER: writes a few small frames that between them have every codec of the random graphs."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parents[1] / "support"))

from openzl_frames import Frame
from openzl_graphs import random_case

LARGEST_FRAME, LARGEST_CONTENT = 3000, 8000


def main(folder: Path) -> None:
    cases = [case for case in map(random_case, range(1200))
             if len(case.frame) <= LARGEST_FRAME and len(case.plain) <= LARGEST_CONTENT]
    seen: set[int] = set()
    for case in sorted(cases, key=lambda case: len(case.plain) < 64 or len(case.plain) / LARGEST_CONTENT):
        codecs = {codec for chunk in Frame(case.frame).chunks for codec in chunk.codecs}
        if codecs - seen:
            seen |= codecs
            (folder / f"{len(seen)}.zl").write_bytes(case.frame)
    print(f"OpenZL: {len(seen)} codecs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
