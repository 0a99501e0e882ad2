"""Where a detector's step goes: python -m benchmarks.detector TRAIN.prototxt [PHOTOS]

The net is trained as it is written, on synthetic boxes. With a folder of JPEG photographs, those
take the place of the synthetic pictures, so that decoding costs what it really does.
"""

import argparse
import itertools
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

from PIL import Image

import minicaffe
from benchmarks.race import milliseconds
from benchmarks.worker import peak_bytes
from minicaffe.data.convert_boxes import convert_voc_boxes
from minicaffe.net.feed import feed_from
from tests import synthetic_boxes

RECORDS, SIDE = 96, 440


def write_data(folder, photos):
    database = synthetic_boxes.write(folder, RECORDS, SIDE, seed=0)
    if photos:
        shutil.rmtree(database)
        sources = itertools.cycle(sorted(photos.glob("*.jpg")))
        for path in (folder / "JPEGImages").iterdir():
            Image.open(next(sources)).resize((SIDE, SIDE)).save(path, quality=95)
        convert_voc_boxes(folder, "all", database, label_map=folder / "labelmap.prototxt")
    return database


def timed(work, count):
    times = []
    for _ in range(count):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return median(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("net", type=Path)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--steps", type=int, default=12)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        database = write_data(Path(folder), args.photos)
        text = f'net: "{args.net.as_posix()}" type: "RMSProp" base_lr: 5e-4 lr_policy: "fixed"\n'
        solver = minicaffe.get_solver(
            text, edit=lambda net: feed_from(net, database, net.state.phase)
        )
        net, last = solver.net, len(solver.net.steps) - 1
        solver.step(3)
        early, step = peak_bytes(), timed(lambda: solver.step(1), args.steps)
        late = peak_bytes()

        def waited():
            start = time.perf_counter()
            net.run_forward(0, 1)
            seconds = time.perf_counter() - start
            solver.step(1)
            return seconds

        parts = {
            "Waiting for the reader": median(waited() for _ in range(5)),
            "The loss, both ways": timed(
                lambda: (net.run_forward(last), net.run_backward(last)), 9
            ),
            "The reader alone": timed(lambda: net.run_forward(0, 1), 30),
        }
    print(f"| Part | ms | Share |\n| --- | --- | --- |\n| A step | {milliseconds(step)} | |")
    for name, seconds in parts.items():
        print(f"| {name} | {milliseconds(seconds)} | {seconds / step:.1%} |")
    print(f"Peak MB: {early / 1e6:,.0f} after 3 steps, {late / 1e6:,.0f} after {3 + args.steps}")


if __name__ == "__main__":
    main()
