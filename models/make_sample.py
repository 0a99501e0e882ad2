"""Write the synthetic sample that the example nets read: python make_sample.py [FOLDER]

The features imitate fc7 after its ReLU: mostly zero, with each class raising a few units of its
own. They come from a random generator, not from pictures.

They are small. With so few samples, larger ones are fitted within the first steps, and the rest of
the run only shrinks the margins, which raises the test loss.
"""

import sys
from pathlib import Path

import h5py
import numpy as np

CLASSES, WIDTH = 20, 4096
STEP = 0.25  # Few distinct values keep the files small.
SIZES = {"train": 768, "test": 256, "single_train": 512, "single_test": 256}


def make_sample(folder: Path) -> None:
    random = np.random.RandomState(2007)  # The legacy generator's stream never changes.
    patterns = random.rand(CLASSES, WIDTH) < 0.03
    for name, count in SIZES.items():
        main = random.permutation(np.arange(count) % CLASSES)
        present = np.eye(CLASSES, dtype=bool)[main]
        if name.startswith("single"):
            label = main
        else:
            present |= random.rand(count, CLASSES) < 0.025
            label = np.where(present, 1, -1)
        strength = present * random.uniform(0.4, 1.6, present.shape)
        fc7 = np.maximum(strength @ patterns + random.randn(count, WIDTH) - 0.9, 0).round() * STEP
        path = folder / f"synthetic_{name}.h5"
        with h5py.File(path, "w") as file:
            options = {"compression": "gzip", "track_times": False}
            file.create_dataset("fc7", data=fc7.astype(np.float16), chunks=(64, WIDTH), **options)
            file.create_dataset("label", data=label.astype(np.int8), **options)
        path.with_suffix(".txt").write_text(f"{path.name}\n")


if __name__ == "__main__":
    make_sample(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent)
