import subprocess

import pytest
from google.protobuf import text_format

from minicaffe.errors import FormatError
from minicaffe.schema import pb, read_net, read_solver
from tests.schema.samples import MODERN, SOLVER, V0, V1

V0_TYPES = "accuracy bnll euclidean_loss flatten im2col multinomial_logistic_loss relu sigmoid "
V0_TYPES += "softmax softmax_loss split tanh"
EVERY_TYPE = [
    "".join(f"layers {{ type: {name} }}" for name in pb.V1LayerParameter.LayerType.keys()),  # noqa: SIM118
    "".join(f'layers {{ layer {{ type: "{name}" }} }}' for name in V0_TYPES.split()),
]


def layer(text):
    return text_format.Parse(text, pb.LayerParameter())


def test_v1():
    net = read_net(V1)
    assert not (net.layers or net.input or net.input_dim)
    assert net.layer[0] == layer("""name: "input" type: "Input" top: ["a", "b"]
        input_param { shape { dim: [1, 2, 3, 4] } shape { dim: [5, 6, 7, 8] } }""")
    assert net.layer[1] == layer("""name: "data" type: "Data" top: ["x", "label"]
        include { phase: TRAIN } data_param { source: "db" batch_size: 2 }
        transform_param { scale: 0.5 mean_file: "m" crop_size: 3 mirror: true }""")
    assert list(net.layer[4].param) == [
        pb.ParamSpec(name="w", share_mode="PERMISSIVE", lr_mult=1, decay_mult=0.5),
        pb.ParamSpec(lr_mult=2),
    ]
    assert net.layer[-1].type == "SoftmaxWithLoss"


def test_v0_padding_moves_into_the_convolution():
    assert read_net(V0).layer[4] == layer("""name: "conv" type: "Convolution" bottom: "x" top: "y"
        param { lr_mult: 1 decay_mult: 1 } param { lr_mult: 2 decay_mult: 0 }
        convolution_param {
          num_output: 6 kernel_size: 3 stride: 2 group: 3 pad: 2 bias_term: false
          weight_filler { type: "gaussian" std: 0.1 } bias_filler { value: 1 }
        }""")


def test_three_batch_norm_params_are_zeroed():
    assert list(read_net(MODERN).layer[2].param) == [pb.ParamSpec(lr_mult=0, decay_mult=0)] * 3


def test_inputs_without_shapes_are_dropped():
    assert read_net('input: "x"\n') == pb.NetParameter()


def test_a_solvers_type_and_inline_net_are_upgraded():
    solver = read_solver(SOLVER)
    assert solver.type == "Nesterov" and not solver.HasField("solver_type")
    assert [layer.type for layer in solver.net_param.layer] == ["Input", "ReLU"]
    with pytest.raises(FormatError, match="Remove one"):
        read_solver(SOLVER + 'type: "Adam"')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('layer { } layers { name: "old" }', 'mixes "layer" and the older "layers" .*"old"'),
        ('input: "x" input_dim: [1, 2]\n', "expected 4 input_dim values .* found 2"),
        ('input: ["x", "y"] input_shape { dim: 1 }', "expected 2 input_shape values"),
        (V0.replace("new_height: 3", "new_height: -3"), "negative new_height"),
        (V0.replace('type: "conv"', 'type: "relu"'), 'padding layer "pad"'),
    ],
)
def test_what_cannot_be_upgraded(text, message):
    with pytest.raises(FormatError, match=message):
        read_net(text)


@pytest.mark.parametrize("text", [MODERN, V1, V0, *EVERY_TYPE], ids=range(5))
def test_against_real_caffes_upgrade_tool(text, real_caffe, tmp_path):
    (tmp_path / "old").write_text(text)
    tool = real_caffe.with_name("upgrade_net_proto_text")
    subprocess.run([tool, "old", "new"], cwd=tmp_path, check=True, capture_output=True)
    assert read_net(text) == text_format.Parse((tmp_path / "new").read_text(), pb.NetParameter())
