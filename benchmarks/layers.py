"""Layer types, small and large: python -m benchmarks.layers [NAME ...]"""

import tempfile
from pathlib import Path

from benchmarks.race import Table, options, race

MAPS = [(1, 32, 28, 28), (16, 96, 56, 56)]
ROWS = [(32, 100), (256, 4096)]
STEPS = [(10, 4, 32), (50, 32, 256)]
FILLER = 'weight_filler { type: "xavier" }'


def same(shape):
    return {"other": shape}


def classes(shape):
    return {"label": (shape[0], *shape[2:])}


def flags(shape):
    return {"cont": shape[:2]}


def convolution(kind, settings):
    return kind, f"convolution_param {{ {settings} {FILLER} }}", MAPS


def recurrent(kind):
    return kind, f"recurrent_param {{ num_output: 256 {FILLER} }}", STEPS, flags


ELEMENTWISE = "AbsVal BNLL Dropout ELU Exp Log PReLU ReLU Sigmoid TanH Threshold"
# name: (type, settings, shapes of the first bottom, further bottoms, tops)
CASES = {
    **{kind: (kind, "", MAPS) for kind in ELEMENTWISE.split()},
    **{kind: (kind, "", MAPS) for kind in ("BatchNorm", "Bias", "Flatten", "LRN", "MVN")},
    "Accuracy": ("Accuracy", "accuracy_param { top_k: 5 }", ROWS, classes),
    "Accuracy per pixel": ("Accuracy", "", MAPS, classes),
    "ArgMax top 5": ("ArgMax", "argmax_param { top_k: 5 }", ROWS),
    "ArgMax per pixel": ("ArgMax", "argmax_param { axis: 1 }", MAPS),
    "BatchReindex": ("BatchReindex", "", MAPS, lambda s: {"index": (2 * s[0],)}),
    "Concat": ("Concat", "", MAPS, same),
    "ContrastiveLoss": ("ContrastiveLoss", "", ROWS, lambda s: {**same(s), "cont": s[:1]}),
    "Convolution 1×1": convolution("Convolution", "num_output: 64 kernel_size: 1"),
    "Convolution 3×3": convolution("Convolution", "num_output: 64 kernel_size: 3 pad: 1"),
    "Convolution to 1": convolution("Convolution", "num_output: 1 kernel_size: 3 pad: 1"),
    "Convolution 1×7": convolution("Convolution", "num_output: 64 kernel_h: 1 kernel_w: 7"),
    "Convolution dilated": convolution("Convolution", "num_output: 64 kernel_size: 3 dilation: 4"),
    "Convolution strided": convolution("Convolution", "num_output: 64 kernel_size: 3 stride: 2"),
    "Convolution grouped": convolution("Convolution", "num_output: 128 kernel_size: 3 group: 32"),
    "Convolution 3-D": (
        "Convolution",
        'convolution_param { num_output: 32 kernel_size: 3 weight_filler { type: "gaussian" } }',
        [(1, 4, 8, 16, 16), (2, 32, 16, 28, 28)],
    ),
    "Crop": ("Crop", "crop_param { offset: 2 }", MAPS, lambda s: {"like": (*s[:2], 24, 24)}),
    "Deconvolution": convolution("Deconvolution", "num_output: 32 kernel_size: 4 stride: 2"),
    "Deconvolution to 1": convolution("Deconvolution", "num_output: 1 kernel_size: 9 stride: 3"),
    "Deconvolution 8×": convolution("Deconvolution", "num_output: 3 kernel_size: 16 stride: 8"),
    "Eltwise SUM": ("Eltwise", "", MAPS, same),
    "Eltwise MAX": ("Eltwise", "eltwise_param { operation: MAX }", MAPS, same),
    "Eltwise PROD": ("Eltwise", "eltwise_param { operation: PROD }", MAPS, same),
    "Embed": ("Embed", "embed_param { num_output: 256 input_dim: 9000 }", [(20, 8), (50, 128)]),
    "EuclideanLoss": ("EuclideanLoss", "", MAPS, same),
    "Filter": ("Filter", "", MAPS, lambda s: {"keep": s[:1]}),
    "HingeLoss": ("HingeLoss", "", ROWS, classes),
    "Im2col": ("Im2col", "convolution_param { kernel_size: 3 }", MAPS),
    "InfogainLoss": ("InfogainLoss", "", ROWS[:1], lambda s: {**classes(s), "H": (s[1], s[1])}),
    "InnerProduct": ("InnerProduct", f"inner_product_param {{ num_output: 1000 {FILLER} }}", ROWS),
    "LRN within": ("LRN", "lrn_param { norm_region: WITHIN_CHANNEL local_size: 3 }", MAPS),
    "LSTM": recurrent("LSTM"),
    "MultinomialLogisticLoss": ("MultinomialLogisticLoss", "", ROWS, classes),
    "Pooling MAX": ("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", MAPS),
    "Pooling AVE": ("Pooling", "pooling_param { pool: AVE kernel_size: 2 stride: 2 }", MAPS),
    "Pooling global": ("Pooling", "pooling_param { pool: AVE global_pooling: true }", MAPS),
    "Power": ("Power", "power_param { power: 0.7 shift: 1 }", MAPS),
    "Power 2": ("Power", "power_param { power: 2 }", MAPS),
    "Reduction": ("Reduction", "reduction_param { operation: SUMSQ axis: 1 }", MAPS),
    "RNN": recurrent("RNN"),
    "Scale": ("Scale", "scale_param { bias_term: true }", MAPS),
    "SigmoidCrossEntropyLoss": ("SigmoidCrossEntropyLoss", "", MAPS, lambda s: {"cont": s}),
    "Slice": ("Slice", "", MAPS, None, 2),
    "Softmax": ("Softmax", "", ROWS),
    "Softmax per pixel": ("Softmax", "", MAPS),
    "SoftmaxWithLoss": ("SoftmaxWithLoss", "", ROWS, classes),
    "SoftmaxWithLoss per pixel": ("SoftmaxWithLoss", "", MAPS, classes),
    "Split": ("Split", "", MAPS, None, 2),
    "SPP": ("SPP", "spp_param { pyramid_height: 3 }", MAPS),
    "Tile": ("Tile", "tile_param { tiles: 2 }", MAPS),
}
POOLED = "pooled_h: 7 pooled_w: 7"
# Real Caffe lacks these, so each is timed beside a ReLU, which only reads and writes its bottom.
FORKS = {
    **{kind: (kind, "", MAPS) for kind in ("BN", "Flip", "ReLU6", "Reverse")},
    **{kind: (kind, "", MAPS, same) for kind in ("L1Loss", "SmoothL1Loss")},
    "CenterLoss": ("CenterLoss", "center_loss_param { num_output: 4096 }", ROWS, classes),
    "Correlation": (
        "Correlation",
        "correlation_param { pad: 4 kernel_size: 1 max_displacement: 4 }",
        MAPS,
        same,
    ),
    "FlowWarp": ("FlowWarp", "", MAPS, lambda s: {"flow": (s[0], 2, *s[2:])}),
    "Interp": ("Interp", "interp_param { zoom_factor: 2 }", MAPS),
    "Normalize": ("Normalize", "norm_param { across_spatial: false }", MAPS),
    "Permute": ("Permute", "permute_param { order: [0, 2, 3, 1] }", MAPS),
    "Reorg": ("Reorg", "reorg_param { stride: 2 }", MAPS),
    "ROIAlign": (
        "ROIAlign",
        f"roi_pooling_param {{ {POOLED} }}",
        MAPS,
        lambda s: {"rois": (64, 5)},
    ),
    "ROIPooling": (
        "ROIPooling",
        f"roi_pooling_param {{ {POOLED} }}",
        MAPS,
        lambda s: {"rois": (64, 5)},
    ),
    "ShuffleChannel": ("ShuffleChannel", "shuffle_channel_param { group: 4 }", MAPS),
    "Upsample": ("Upsample", "upsample_param { scale: 2 }", MAPS),
}
FORWARD_ONLY = {"Accuracy", "ArgMax", "InfogainLoss", "Threshold"}


def definition(shape, kind, settings, _, more=None, tops=1):
    bottoms = {"x": shape, **(more(shape) if more else {})}
    # Caffe cannot force a backward pass through indices; a loss weight starts one just as well.
    indexes = kind in ("BatchReindex", "Embed", "Filter")
    lines = ["" if indexes or kind in FORWARD_ONLY else "force_backward: true"]
    if indexes:
        settings += " loss_weight: 1"
    if indexes and kind != "Embed":
        block = f"parameter_param {{ shape {{ dim: {list(shape)} }} }}"
        lines.append(f'layer {{ name: "x" type: "Parameter" top: "x" {block} }}')
    for name, dims in list(bottoms.items())[len(lines) - 1 :]:
        lines.append(f'input: "{name}" input_shape {{ dim: {list(dims)} }}')
    wiring = [f'bottom: "{name}"' for name in bottoms] + [f'top: "y{i}"' for i in range(tops)]
    lines.append(f'layer {{ name: "layer" type: "{kind}" {" ".join(wiring)} {settings} }}')
    return "\n".join(lines)


def sweep(table, cases, args):
    kept = {}
    for name, case in cases.items():
        for shape in case[2] if name.startswith(tuple(args.names or [""])) else []:
            with tempfile.TemporaryDirectory() as folder:
                path, relu = Path(folder, "net.prototxt"), Path(folder, "relu.prototxt")
                path.write_text(definition(shape, *case))
                relu.write_text(definition(shape, *CASES["ReLU"]))
                bounds = {"label": shape[1], "cont": 2, "index": shape[0], "rois": shape[0]}
                bounds |= {"x": 9000} if name == "Embed" else {}
                job = {"net": str(path), "phase": 0, "bounds": bounds, "positive": True}
                for work in ["forward"] if case[0] in FORWARD_ONLY else ["forward", "backward"]:
                    job["work"] = work
                    results = race(job, table.peers, args, kept, relu={"net": str(relu)})
                    if "minicaffe" in results:
                        table.add(f"{name}, {'×'.join(map(str, shape))}, {work}", results)
    table.finish()


def main():
    parser = options(__doc__)
    parser.set_defaults(seconds=0.04)
    parser.add_argument("names", nargs="*", help="run only the cases that start with these")
    args = parser.parse_args()
    sweep(Table("Layer", ["minicaffe", "caffe"]), CASES, args)
    sweep(Table("A fork's layer", ["minicaffe", "relu"]), FORKS, args)


if __name__ == "__main__":
    main()
