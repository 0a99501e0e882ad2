"""Frozen nets beside OpenVINO and ONNX Runtime: python -m benchmarks.serving [NET ...]"""

import tempfile
from pathlib import Path

from benchmarks import models, zoo
from benchmarks.race import Table, options, race

ENGINES = ["openvino", "onnxruntime"]


def main():
    parser = options(__doc__)
    parser.add_argument("nets", nargs="*", default=zoo.STANDARD, help="names or deploy files")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 32])
    parser.add_argument("--precision", choices=["float32", "bfloat16"], default="float32")
    args = parser.parse_args()
    engines = ENGINES if args.precision == "float32" else ENGINES[:1]
    for batch in args.batches:
        table = Table(f"Batch {batch}", ["frozen", *engines, "the faster"])
        for name, definition, _ in map(models.lookup, args.nets):
            with tempfile.TemporaryDirectory() as folder:
                job = models.write_forward(definition, Path(folder), batch, exported=True)
                results = race({**job, "precision": args.precision}, ["frozen", *engines], args)
            if found := [results[engine] for engine in engines if engine in results]:
                results["the faster"] = min(found)
            table.add(name, results)
        table.finish()


if __name__ == "__main__":
    main()
