"""Short ways to write a small net."""

import numpy as np

from minicaffe import TRAIN, Net
from minicaffe.layers import Context
from minicaffe.ops.cpu import CpuOps
from minicaffe.random import Random
from minicaffe.runtime import Device

INPUT = 'input: "x" input_shape { dim: [3, 4] } '


def layer(name, kind, bottoms, tops, more=""):
    wiring = [f'bottom: "{b}"' for b in bottoms.split()] + [f'top: "{t}"' for t in tops.split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wiring)} {more} }}\n'


def dense(name, bottom, top=None, more="", outputs=4):
    fillers = 'weight_filler { type: "gaussian" } bias_filler { type: "gaussian" }'
    settings = f"inner_product_param {{ num_output: {outputs} {fillers} }} {more}"
    return layer(name, "InnerProduct", bottom, top or name, settings)


def squares(bottom, name="loss", more="loss_weight: 1"):
    return layer(name, "Reduction", bottom, name, f"reduction_param {{ operation: SUMSQ }} {more}")


def build(text, phase=TRAIN, **options):
    context = Context(device=Device(CpuOps(np.float64)), stream=Random(1))
    net = Net(INPUT + text, phase, context=context, **options)
    net.blobs["x"].data = np.random.default_rng(0).standard_normal((3, 4))
    return net
