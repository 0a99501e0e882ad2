"""A Caffe net as the torch.nn model that a PyTorch user would write for it."""

import torch
from torch import nn

import minicaffe
from minicaffe.layers import Context


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def convolution(layer, kind):
    kernel, stride, pad, dilation = layer.window
    options = {"dilation": dilation, "groups": layer.groups, "bias": len(layer.blobs) > 1}
    return kind(layer.channels, layer.outputs, kernel, stride, pad, **options)


def pooling(layer):
    is_max = layer.settings.pool == layer.settings.MAX
    if layer.is_global and not is_max:
        return nn.AdaptiveAvgPool2d(1)
    kind = nn.MaxPool2d if is_max else nn.AvgPool2d
    return kind(*layer.window[:3], ceil_mode=layer.round_up)


def multi_label_hinge(scores, labels):
    return (1 - torch.where(labels > 0, scores, -scores)).clamp(min=0).sum() / len(scores)


def softmax_loss(scores, labels):
    return nn.functional.cross_entropy(scores, labels.long())


MODULES = {
    "Convolution": lambda layer: convolution(layer, nn.Conv2d),
    "Deconvolution": lambda layer: convolution(layer, nn.ConvTranspose2d),
    "Pooling": pooling,
    "InnerProduct": lambda layer: nn.Sequential(
        nn.Flatten(), nn.Linear(layer.width, layer.outputs)
    ),
    "ReLU": lambda layer: nn.LeakyReLU(layer.slope, True) if layer.slope else nn.ReLU(True),
    "PReLU": lambda layer: nn.PReLU(layer.blobs[0].count),
    "Sigmoid": lambda layer: nn.Sigmoid(),
    "LRN": lambda layer: nn.LocalResponseNorm(layer.size, layer.settings.alpha, layer.beta),
    "Dropout": lambda layer: nn.Dropout(layer.settings.dropout_ratio),
    "BatchNorm": lambda layer: nn.BatchNorm2d(layer.blobs[0].count),
    "Scale": lambda layer: nn.Identity(),  # part of the BatchNorm2d before it
    "Split": lambda layer: nn.Identity(),
    "Flatten": lambda layer: nn.Flatten(),
    "Softmax": lambda layer: nn.Softmax(1),
    "Concat": lambda layer: Apply(lambda *inputs: torch.cat(inputs, 1)),
    "Eltwise": lambda layer: Apply(lambda first, *others: sum(others, first)),
    "SoftmaxWithLoss": lambda layer: Apply(softmax_loss),
    "EuclideanLoss": lambda layer: nn.MSELoss(),
    "HingeLossMultiLabel": lambda layer: Apply(multi_label_hinge),
}


class Model(nn.Module):
    """Takes the tops of the net's source layers, whose shapes are `inputs`."""

    def __init__(self, definition, phase):
        super().__init__()
        net = minicaffe.Net(definition, phase, context=Context(dry=True))
        steps = [step for step in net.steps if step.bottom]
        self.inputs = {b.name: b.shape for step in net.steps if not step.bottom for b in step.top}
        self.wiring = [([b.name for b in s.bottom], [b.name for b in s.top]) for s in steps]
        self.names = [step.name for step in steps]
        self.parts = nn.ModuleList(MODULES[step.type](step.layer) for step in steps)
        self.outputs = net.outputs
        self.train(phase == minicaffe.TRAIN)

    def forward(self, *inputs):
        values = dict(zip(self.inputs, inputs, strict=True))
        for part, (bottoms, tops) in zip(self.parts, self.wiring, strict=True):
            values.update(dict.fromkeys(tops, part(*[values[name] for name in bottoms])))
        return tuple(values[name] for name in self.outputs)

    def example(self, device="cpu"):
        """Random images and labels of 0."""
        return [
            (torch.zeros if name == "label" else torch.randn)(shape, device=device)
            for name, shape in self.inputs.items()
        ]


def stepper(definition, channels_last=False, device="cpu"):
    """(a function that makes one step of fused SGD on its arguments, example arguments)."""
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = Model(definition, minicaffe.TRAIN).to(device, memory_format=layout)
    inputs = [x.to(memory_format=layout) if x.ndim == 4 else x for x in model.example(device)]
    sgd = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9, weight_decay=5e-4, fused=True)

    def step(*batch):
        sgd.zero_grad()
        model(*batch)[0].backward()
        sgd.step()

    return step, inputs
