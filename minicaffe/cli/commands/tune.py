"""Choose a net's settings by cross-validation, and train the best.

Without --try, a linear head gets a search over decay, rate, feature scaling and its loss.

Examples:
    minicaffe tune models/fc8voc.prototxt --data train.h5 -o run
    minicaffe tune net.prototxt --data photos/ --try base_lr=0.01,0.001 -o run
"""

import argparse
from math import isnan
from typing import TYPE_CHECKING

from minicaffe.cli import flags, output, scores

if TYPE_CHECKING:
    from minicaffe.recipes.tune import Tuned


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    flags.add_model_name(parser)
    add("--data", required=True, metavar="FILE", help=flags.DATA_HELP)
    flags.add_folder_flags(parser)
    text = "values to try for a field of the solver, or LAYER.FIELD; may be repeated"
    add("--try", action="append", default=[], dest="choices", metavar="FIELD=A,B,C", help=text)
    flags.add_set_flag(parser, "a field for every trial")
    add("--folds", type=flags.positive, default=3, metavar="K", help="default 3")
    add(
        "--test-data",
        metavar="FILE",
        help="score the winner on this; it does not affect the choice",
    )
    flags.add_labels_flag(parser)
    flags.add_weights_flag(parser)
    flags.add_switch(parser, "json", "print JSON instead of tables")
    flags.add_device_flags(parser)


def run(args: argparse.Namespace) -> None:
    from minicaffe.recipes.search import parse_choices
    from minicaffe.recipes.tune import tune

    flags.use_device(args)
    with output.tracking("Tuning") as progress:
        tuned = tune(
            flags.model_path(args),
            args.data,
            args.output,
            choices=parse_choices(args.choices),
            assignments=args.set,
            folds=args.folds,
            test_data=args.test_data,
            labels=args.labels,
            weights=args.weights,
            overwrite=args.overwrite,
            progress=progress,
        )
    if args.json:
        scores.print_json(tuned.as_json())
    else:
        _print(tuned)


def _print(tuned: "Tuned") -> None:
    best, rows = tuned.best, []
    for trial in sorted(tuned.trials, key=lambda trial: (trial is not best, -trial.merit)):
        figures = ["diverged" if not trial.folds else "n/a", ""]
        if not isnan(trial.figure.value):
            figures = [
                f"{trial.figure.value:.4f}",
                f"{min(trial.folds):.4f} to {max(trial.folds):.4f}",
            ]
        rows.append([*trial.settings.values(), *figures])
    header = [*best.settings, best.figure.name, "folds"]
    output.print_table(header, rows, "l" * len(best.settings) + "rr")
    output.say(
        f"The first row won, by {len(best.folds)}-fold cross-validation on the training data."
    )
    if tuned.evaluation:
        scores.print_evaluation(tuned.evaluation)
    output.say(f"It was retrained on all the training data, and saved in {tuned.folder}")
