"""A mutation fuzzer for the file readers.

    python -m tests.fuzz.run weights --seconds 600

A reader passes a case by returning, or by raising one of minicaffe's own errors, soon and within
a memory cap. Any other case is a finding, and its input is kept in the folder given by --keep.
"""

import argparse
import faulthandler
import logging
import random
import re
import sys
import tempfile
import time
import traceback
from collections import Counter
from itertools import count
from pathlib import Path

from minicaffe.errors import MinicaffeError
from tests.fuzz.readers import READERS

HANG_SECONDS = 120
MEMORY_CAP = 3 * 2**30
SPLICES = [
    *(b"{", b"}", b"<", b"[", b"]", b'"', b"'", b"\\", b"#", b":", b",", b"-", b" ", b"\t"),
    *(b"\n", b"\r", b"\0", b"\xff", b"\xef\xbb\xbf", "\u201c".encode(), "\u00b2".encode()),
    *(b"0", b"-1", b"1e999", b"nan", b"0x", b"4294967296", b"9" * 5000, b"\\U00110000", b"\\ud800"),
    *(b"\x80", b"\xff\xff\xff\xff\x07", b"\xff" * 9 + b"\x01", b"\x2d\0\0\x80\x7f", b"\x08\x00"),
]


def mutate(data, seeds, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 1, 2, 3, 8])):
        start = rng.randrange(len(data) + 1)
        stop = min(len(data), start + rng.choice([0, 1, 1, 2, 8, 64]))
        other = rng.choice(seeds)
        match rng.randrange(8):
            case 0:
                data[start : start + 1] = bytes([rng.randrange(256)])
            case 1 if start < len(data):
                data[start] ^= 1 << rng.randrange(8)
            case 2:
                del data[start : rng.choice([stop, stop, len(data)])]
            case 3:
                data[start:stop] = data[start:stop] * rng.choice([2, 3, 100])
            case 4:
                data[start:stop] = rng.choice(SPLICES)
            case 5:
                source = rng.randrange(len(other))
                data[start:stop] = other[source : source + rng.choice([4, 32, 256])]
            case _:  # Swap a whole word, field or line, which often leaves a text well-formed.
                pattern = rng.choice([rb"[\w.-]+", rb'\b\w+: [\w."-]+', rb"(?m)^.+\n"])
                here, there = list(re.finditer(pattern, data)), re.findall(pattern, other)
                if here and there:
                    start, stop = rng.choice(here).span()
                    del here  # Matches lock the bytearray's size.
                    data[start:stop] = rng.choice([b"", *[rng.choice(there)] * 3])
    return bytes(data)


def fuzz(name, folder, seed):
    """Yield, without end, each case's input and its outcome: a name, or an exception."""
    seeds, read = READERS[name](folder)
    rng = random.Random(seed)
    path = folder / "case"
    for index in count():
        data = seeds[index] if index < len(seeds) else mutate(rng.choice(seeds), seeds, rng)
        path.write_bytes(data)
        try:
            read(path)
            yield data, "accepted"
        except MinicaffeError as error:
            ran_out = isinstance(error.__context__, MemoryError)
            yield data, error if ran_out or index < len(seeds) else type(error).__name__
        except Exception as error:
            yield data, error


def main():
    import resource

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seconds", type=float, default=60, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="default: a new temporary folder")
    args = parser.parse_args()
    folder = args.keep or Path(tempfile.mkdtemp(prefix=f"fuzz-{args.reader}-"))
    folder.mkdir(parents=True, exist_ok=True)
    print(f"After a crash or a hang, the input is {folder / 'case'}", flush=True)
    logging.disable()
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

    outcomes, places, start = Counter(), set(), time.monotonic()
    for data, outcome in fuzz(args.reader, folder, args.seed):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        if isinstance(outcome, Exception):
            place = (type(outcome), traceback.extract_tb(outcome.__traceback__)[-1].lineno)
            if place not in places:
                places.add(place)
                (folder / f"finding-{len(places)}").write_bytes(data)
                traceback.print_exception(outcome)
            outcome = "findings"
        outcomes[outcome] += 1
        if time.process_time() > args.seconds:
            break
    print(
        f"{args.reader}: {outcomes.total():,} cases in {time.monotonic() - start:.0f} s "
        f"({time.process_time():.0f} s of CPU): {dict(outcomes)}"
    )
    return bool(places)


if __name__ == "__main__":
    sys.exit(main())
