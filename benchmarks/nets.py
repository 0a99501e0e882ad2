"""Training steps and forward passes of whole nets: python -m benchmarks.nets [NET[:BATCH] ...]"""

import tempfile
import timeit
from pathlib import Path

import numpy as np

from benchmarks import models, zoo
from benchmarks.race import Table, options, race


def matrix_rate():
    """What NumPy's BLAS reaches on a large product, in floating-point operations a second."""
    a = np.ones((2048, 2048), np.float32)
    return 2 * 2048**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=5))


def main():
    parser = options(__doc__)
    names = ", ".join([*zoo.STANDARD, *zoo.OTHERS])
    parser.add_argument("nets", nargs="*", default=zoo.STANDARD, help=f"deploy files, or {names}")
    parser.add_argument("--only", choices=["step", "forward"])
    args = parser.parse_args()
    rate = matrix_rate()
    print(f"Matrix rate: {rate / 1e9:.0f} GFLOP/s")
    races = {
        "step": ("Training step", ["minicaffe", "caffe", "pytorch"]),
        "forward": ("Forward, batch 1", ["minicaffe", "caffe", "opencv"]),
    }
    for work in [args.only] if args.only else races:
        title, peers = races[work]
        table = Table(title, peers, ["Share of matrix rate", "Peak MB, ours / Caffe's"])
        for name, definition, batch in map(models.lookup, args.nets):
            with tempfile.TemporaryDirectory() as folder:
                if work == "step":
                    job, name = (
                        models.write_step(definition, batch, Path(folder)),
                        f"{name} ({batch})",
                    )
                else:
                    job = models.write_forward(definition, Path(folder))
                results = race(job, peers, args)
                share = 2 * models.multiply_adds(job) / results["minicaffe"].seconds / rate
            peaks = " / ".join(f"{results[p].peak / 1e6:,.0f}" for p in peers[:2] if p in results)
            table.add(name, results, f"{share:.0%}", peaks)
        table.finish()


if __name__ == "__main__":
    main()
