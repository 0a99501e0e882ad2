"""`minicaffe tune` beside scikit-learn's LinearSVC: python -m benchmarks.tune VOC_FOLDER

Both run as whole processes, search over three folds of the training data, and are scored on data
that they never see. The folder holds train.h5 and val.h5. The other data sets are scikit-learn's.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

MODELS = Path(__file__).parent.parent / "models"
VALUES_OF_C = (0.03, 0.1, 0.3, 1, 3)


def read(path):
    with h5py.File(path) as file:
        return file["fc7"][()].astype(np.float32), file["label"][()]


def linear_svc(train, test):
    """Print the test figure of the best C. Classes run in parallel, a thread to a core."""
    from joblib import Parallel, delayed
    from sklearn.metrics import average_precision_score
    from sklearn.model_selection import GridSearchCV, KFold
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler, normalize
    from sklearn.svm import LinearSVC

    (x, y), (test_x, test_y) = read(train), read(test)
    if y.ndim == 1:
        model = make_pipeline(StandardScaler(), LinearSVC())
        search = GridSearchCV(model, {"linearsvc__C": VALUES_OF_C}, cv=3).fit(x, y)
        print(search.score(test_x, test_y))
        return

    def precision(c, x, y, test_x, test_y):
        scores = LinearSVC(C=c).fit(x[y != 0], y[y != 0]).decision_function(test_x[test_y != 0])
        return average_precision_score(test_y[test_y != 0] > 0, scores)

    def mean_precision(c, x, y, test_x, test_y):
        jobs = (delayed(precision)(c, x, y[:, k], test_x, test_y[:, k]) for k in range(y.shape[1]))
        return np.mean(Parallel(-1, prefer="threads")(jobs))

    x, test_x = normalize(x).astype(float), normalize(test_x)
    folds = [(x[a], y[a], x[b], y[b]) for a, b in KFold(3, shuffle=True, random_state=0).split(x)]
    best = max(VALUES_OF_C, key=lambda c: sum(mean_precision(c, *fold) for fold in folds))
    print(mean_precision(best, x, y, test_x, test_y))


def timed(*words):
    start = time.perf_counter()
    done = subprocess.run([sys.executable, *map(str, words)], capture_output=True, text=True)
    assert not done.returncode, done.stderr
    return time.perf_counter() - start, done.stdout


def race(name, model, train, test, folder, settings=()):
    tune = "-m", "minicaffe", "tune", MODELS / model, "--data", train, "--test-data", test
    tune += "-o", folder / name, "--overwrite", "--json", *settings
    timed(*tune)  # so that the kernels are cached
    ours, found = timed(*tune)
    theirs, figure = timed("-m", "benchmarks.tune", folder, "--peer", train, test)
    kind, value = next(iter(json.loads(found).items()))
    times = f"{ours:.1f} s | {theirs:.1f} s ({theirs / ours:.2f}×)"
    print(f"| {name}, {kind} | {value:.4f} | {float(figure):.4f} | {times} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("voc", type=Path)
    parser.add_argument("--peer", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peer:
        return linear_svc(*args.peer)
    from sklearn import datasets
    from sklearn.model_selection import train_test_split

    print("| Data | minicaffe | LinearSVC | minicaffe | LinearSVC |\n" + "| --- " * 5 + "|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        race("VOC", "fc8voc.prototxt", args.voc / "train.h5", args.voc / "val.h5", folder)
        for title in ("digits", "breast_cancer", "wine"):
            x, y = getattr(datasets, f"load_{title}")(return_X_y=True)
            parts = train_test_split(x, y, test_size=1 / 3, stratify=y, random_state=0)
            for part, (features, labels) in {"train": parts[::2], "test": parts[1::2]}.items():
                with h5py.File(folder / f"{part}.h5", "w") as file:
                    file.update(fc7=features, label=labels)
            classes = "--set", f"fc8voc.inner_product_param.num_output={y.max() + 1}"
            data = folder / "train.h5", folder / "test.h5"
            race(title, "fc8voc_hinge.prototxt", *data, folder, classes)


if __name__ == "__main__":
    main()
