"""Random small nets. They avoid the cases in which Caffe is wrong (see docs/from-caffe.md)."""

BATCH, SIDE, CLASSES = 4, 8, 21

_TRANSFORM = "transform_param { crop_size: 8 mirror: true mean_value: 128 scale: 0.02 }"
_SHAPES = "shape { dim: 4 dim: 3 dim: 8 dim: 8 } shape { dim: 4 }"
SOURCES = {
    "Input": f"input_param {{ {_SHAPES} }}",
    "HDF5Data": 'hdf5_data_param { source: "rows.txt" batch_size: 4 }',
    "Data": f'data_param {{ source: "lmdb" backend: LMDB batch_size: 4 }} {_TRANSFORM}',
    "ImageData": 'image_data_param { source: "list.txt" shuffle: true batch_size: 4 } '
    + _TRANSFORM,
    "WindowData": 'window_data_param { source: "windows.txt" batch_size: 4 scale: 0.02 } '
    "transform_param { crop_size: 8 mean_value: 128 }",
    "MemoryData": "memory_data_param { batch_size: 4 channels: 3 height: 8 width: 8 }",
    "DummyData": f'dummy_data_param {{ {_SHAPES} data_filler {{ type: "gaussian" }} '
    "data_filler { value: 2 } }",
    "Python": 'python_param { module: "tests.sequences.layers" layer: "Noise" }',
}
_FILLERS = 'weight_filler { type: "xavier" } bias_filler { type: "uniform" min: -0.3 max: 0.3 }'


class Recipe:
    """`text` is the prototxt."""

    def __init__(self, random, source):
        self.random, self.lines = random, []
        self.layer(source, [], ["data", "label"], SOURCES[source])
        x = "data"
        if source in ("HDF5Data", "Data", "ImageData") and self.chance(0.5):
            self.in_place(x, "TanH")  # on a batch that the reader must keep as it is
        x = self.convolution(x)
        blocks = [self.activation, self.normalised, self.normalised, self.residual, self.residual]
        blocks += [self.gated, self.joined, self.pooled, self.dropped, self.in_python]
        for _ in range(random.randint(2, 5)):
            x = self.choose(blocks)(x)
        x = self.layer("Pooling", [x], settings="pooling_param { pool: AVE global_pooling: true }")
        self.loss(self.dense(x, CLASSES))
        self.text = "\n".join(self.lines)

    def choose(self, options):
        return options[self.random.randint(len(options))]

    def chance(self, probability):
        return self.random.rand() < probability

    def layer(self, kind, bottoms, tops=None, settings=""):
        name = f"{kind.lower()}{len(self.lines)}"
        wiring = [f'bottom: "{blob}"' for blob in bottoms]
        wiring += [f'top: "{blob}"' for blob in tops or [name]]
        self.lines.append(
            f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {settings} }}'
        )
        return (tops or [name])[0]

    def in_place(self, x, kind, settings=""):
        return self.layer(kind, [x], [x], settings)

    def either_way(self, x, kind, settings=""):
        return self.layer(kind, [x], [x] if self.chance(0.7) else None, settings)

    def convolution(self, x):
        kernel, frozen = self.choose([1, 3]), len(self.lines) > 2 and self.chance(0.2)
        settings = f"num_output: 6 kernel_size: {kernel} pad: {kernel // 2} {_FILLERS}"
        multipliers = "param { lr_mult: 0 } param { lr_mult: 0 }" if frozen else ""
        return self.layer(
            "Convolution", [x], None, f"convolution_param {{ {settings} }} {multipliers}"
        )

    def dense(self, x, outputs):
        settings = f"inner_product_param {{ num_output: {outputs} {_FILLERS} }}"
        return self.layer("InnerProduct", [x], settings=settings)

    def activation(self, x):
        kind = self.choose(["ReLU", "ReLU", "PReLU", "ELU", "Sigmoid", "TanH"])
        return self.either_way(self.convolution(x), kind)

    def normalised(self, x):
        x = self.either_way(self.convolution(x), "BatchNorm")
        gain = 'scale_param { bias_term: true filler { type: "uniform" min: 0.5 max: 1.5 } }'
        return self.either_way(self.either_way(x, "Scale", gain), self.choose(["ReLU", "PReLU"]))

    def residual(self, x):
        branch = self.choose([self.convolution, self.normalised])(x)
        operation = f"eltwise_param {{ operation: {self.choose(['SUM', 'SUM', 'MAX'])} }}"
        return self.in_place(self.layer("Eltwise", [x, branch], settings=operation), "ReLU")

    def gated(self, x):
        gate = self.layer("Sigmoid", [self.convolution(x)])
        return self.layer("Eltwise", [x, gate], settings="eltwise_param { operation: PROD }")

    def joined(self, x):
        return self.convolution(self.layer("Concat", [x, self.activation(x)]))

    def pooled(self, x):
        method = self.choose(["MAX", "AVE"])
        settings = f"pooling_param {{ pool: {method} kernel_size: 2 }}"
        return self.layer("Pooling", [self.convolution(x)], settings=settings)

    def dropped(self, x):
        return self.in_place(self.in_place(self.convolution(x), "ReLU"), "Dropout")

    def in_python(self, x):
        settings = 'python_param { module: "tests.sequences.layers" layer: "Annealed" }'
        return self.layer("Python", [x], settings=settings)

    def loss(self, scores):
        if self.chance(0.5):
            self.layer("SoftmaxWithLoss", [scores, "label"], ["loss"])
        elif self.chance(0.5):
            target = self.dense(self.layer("TanH", [scores]), CLASSES)
            self.layer("EuclideanLoss", [scores, target], ["loss"], "loss_weight: 0.2")
        else:
            settings = "loss_weight: 0.01 reduction_param { operation: SUMSQ axis: 1 }"
            self.layer("Reduction", [scores], ["loss"], settings)
