import codecs
import re

import pytest
from google.protobuf import text_format

from minicaffe.errors import FileError, FormatError, LimitError, UnsupportedError
from minicaffe.schema import (
    REGISTER_HINT,
    definitions,
    is_solver,
    limits,
    pb,
    read_net,
    read_solver,
    read_weights,
    set_field,
    source_path,
    text,
    to_text,
)
from minicaffe.schema.definitions import FIELD_HINT, LayerTypes
from minicaffe.schema.text import Parser
from tests.schema.samples import MODERN, SOLVER, V0, V1


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("base_lr: 1.5f gamma: .5 power: 2. delta: 1E-3",
         "base_lr: 1.5 gamma: 0.5 power: 2 delta: 0.001"),
        ("base_lr: - 2 gamma: -Infinity power: 1e99", "base_lr: -2 gamma: -inf power: inf"),
        ("max_iter: 0x10, display: 010; snapshot: 1e5", "max_iter: 16 display: 8 snapshot: 100000"),
        ("debug_info: t snapshot_diff: True test_initialization: 0",
         "debug_info: true snapshot_diff: true test_initialization: false"),
        ("debug_info: 01 snapshot_diff: 0x1 test_initialization: 00",
         "debug_info: true snapshot_diff: true test_initialization: false"),
        (r'net: "\ud83d\ude00\U0000D83D\uDE00"', 'net: "\U0001f600\U0001f600"'),
        ("solver_mode: 0", "solver_mode: CPU"),
        ("net: 'a#' \"b\"\n'\\x41\\101\\u00e9\\?\\\\'", 'net: "a#bAA\u00e9?\\\\"'),
        ("train_state: < level: 1 > test_state [{}, {}]",
         "train_state { level: 1 } test_state {} test_state {}"),
        ("stepvalue: [] stepvalue: [1, 2] stepvalue: 3", "stepvalue: 1 stepvalue: 2 stepvalue: 3"),
        ("max_iter: 5 max_iter: 5", "max_iter: 5"),
        ("max_iter:\u00a05", "max_iter: 5"),
        ("device_id: [2,3]", "device_id: 2"),
        ('eval_type: "detection" richness: 200', 'eval_type: "detection" richness: 200'),
    ],
)  # fmt: skip
def test_spellings(written, meant):
    assert read_solver(written + "\n") == text_format.Parse(meant, pb.SolverParameter())


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ('name: "a"\nlayer { name: \u201cb\u201d }', "line 2, column 15: .*curly quote"),
        ("layer { nme: \u2018b\u2019 }", "column 14: .*curly quote"),
        ('layer {\n name: "a"\n', "line 1, column 7: this block is never closed"),
        ("layer { } }", "column 11: expected a field name, found '}'"),
        ('layer { name: "a\n" }', "quote that is not closed"),
        ("layer { type: ReLU }", "expected text in quotes for type"),
        ('layers { type: "ReLU" }', 'needs "layer", not "layers"'),
        ('layer { phase: "TRAIN" }', "one of TRAIN, TEST"),
        ("layer { phase: \udcb1 }", "one of TRAIN, TEST"),
        ("layer { pooling_param { stride: 1.5 } }", "a whole number for stride"),
        ("layer { pooling_param { stride: -1 } }", "from 0 to 4294967295 for stride"),
        ("layer { pooling_param { stride: 1 stride: 2 } }", "stride is given twice"),
        ("layer { pooling_param { stride_h: [1, 2] } }", "not a list"),
        ("layer { propagate_down: 2 }", "true or false for propagate_down"),
        ("layer { loss_weight: 0,5 }", "expected a field name, found '5'"),
        ("layer { clip_param { min: 0 } }", "must give max"),
        ('layer { data_param { source: "C:\\data" } }', "double each backslash"),
        ('net: "a"\nbase_lr: 1', "defines a solver, but a net is needed"),
    ],
)
def test_mistakes_are_named(written, message):
    with pytest.raises(FormatError, match=message):
        read_net(written)


def test_a_net_is_not_taken_for_a_solver():
    with pytest.raises(FormatError, match="defines a net, but a solver is needed"):
        read_solver(MODERN)


def test_everything_unsupported_is_listed_at_once():
    written = """layer { type: "Odd" odd_param { a { b: [1, -2] c: "}" } } }
    layer { type: "ReLU" convolution_parm { } pooling_param { pool: AVG } }
    layer { type: "Odd" odd_param { } centre_of_mass_param { } poling_param { } }"""
    with pytest.raises(UnsupportedError) as caught:
        read_net(written, name="n.pt", types=LayerTypes({"Odd": "no Odd"}.get))
    assert str(caught.value).splitlines() == [
        "n.pt uses what minicaffe does not have:",
        "  lines 1, 3: no Odd",
        '  lines 1, 3: unknown field "odd_param" in LayerParameter',
        '  line 2: unknown field "convolution_parm" in LayerParameter '
        '(did you mean "convolution_param"?)',
        "  line 2: unknown value AVG for pool (choose from MAX, AVE, STOCHASTIC)",
        '  line 3: unknown field "centre_of_mass_param" in LayerParameter',
        '  line 3: unknown field "poling_param" in LayerParameter (did you mean "pooling_param"?)',
        FIELD_HINT,
        REGISTER_HINT,
    ]


@pytest.mark.parametrize(
    "save",
    [
        lambda data: codecs.BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b" \t\r\n\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"a comment", "卷积层".encode("gbk")),
        lambda data: data.replace(b"a comment", "表\x85\u2028x".encode()),
        lambda data: data.replace(b"a comment", b"\x1b[0m \x07"),
        bytes.strip,
    ],
)
def test_files_as_people_save_them(save, tmp_path):
    path = tmp_path / "mon réseau {1}.txt"
    path.write_bytes(save(MODERN.encode()))
    assert read_net(str(path)) == read_net(MODERN)
    assert not is_solver(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"layer {\n\0}", r"line 2, column 1: .* found '\\x00'"),
        (MODERN.encode("utf-16"), "Save it as UTF-8"),
        (b"\n\n<!DOCTYPE html>", "HTML page"),
        ("layer { name: \u201ca\u201d }".encode("cp1252"), "curly quote"),
    ],
)
def test_files_that_are_not_prototxts(content, message, tmp_path):
    (tmp_path / "net").write_bytes(content)
    with pytest.raises(FormatError, match=message):
        read_net(tmp_path / "net")


def test_a_lone_cr_ends_neither_a_string_nor_a_comment(tmp_path):
    (tmp_path / "net").write_bytes(b'name: "a\rb"\r\n# off:\rforce_backward: true\n')
    assert read_net(tmp_path / "net") == pb.NetParameter(name="a\rb")


def test_odd_spellings_name_layers_as_in_real_caffe(in_real_caffe, tmp_path):
    names = [rb"\ud83d\ude00", b"a\rb", rb"\ud83d", rb"\ude00\ud83dx"]
    layer = b'layer { name: "%s" type: "Input" top: "%d" input_param { shape { dim: 1 } } }\n'
    written = b"".join(layer % (name, index) for index, name in enumerate(names))
    (tmp_path / "net").write_bytes(b"force_backward: 0x1 # \r}\n" + written)
    in_real_caffe("caffe.Net('net', caffe.TEST).save('weights')")
    expected = [layer.name for layer in read_weights(tmp_path / "weights")]
    assert [layer.name for layer in read_net(tmp_path / "net").layer] == expected


def test_sources(tmp_path):
    (tmp_path / "s").write_text(SOLVER)
    assert is_solver(tmp_path / "s")
    assert source_path(str(tmp_path / "s")) == tmp_path / "s"
    assert source_path(MODERN) is source_path(pb.NetParameter()) is None
    old = text_format.Parse(V1, pb.NetParameter())
    (tmp_path / "binary").write_bytes(old.SerializeToString())
    assert read_net(old) == read_net(tmp_path / "binary") == read_net(V1)
    assert old.layers, "the caller's message must be left alone"
    with pytest.raises(FileError, match=r'the net "absent\.prototxt": No such file'):
        read_net("absent.prototxt")
    with pytest.raises(FormatError, match="found SolverParameter"):
        read_net(pb.SolverParameter())


def test_a_binary_net_with_a_forks_settings_is_refused(tmp_path):
    layer = pb.LayerParameter.FromString(b"\x0a\x01a\xd2\x0c\x00")  # field 202
    (tmp_path / "net").write_bytes(pb.NetParameter(layer=[layer]).SerializeToString())
    with pytest.raises(UnsupportedError, match="layer 'a' has settings"):
        read_net(tmp_path / "net")


@pytest.mark.parametrize("written", [MODERN, V1, V0, 'name: "é\\n\\"\\001"\n'])
def test_text_round_trip(written):
    assert read_net(to_text(read_net(written))) == read_net(written)


def test_limits(tmp_path, monkeypatch):
    with pytest.raises(LimitError, match="nest more than 32"):
        read_net("a {" * 100_000)
    with (tmp_path / "big").open("wb") as file:
        file.write(b" " * 5000)
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(LimitError, match="32 MiB"):
        read_net(tmp_path / "big")
    monkeypatch.setattr(text, "MAX_LAYERS", 3)
    monkeypatch.setattr(definitions, "MAX_LAYERS", 3)
    for source in ("layer {}" * 4, pb.NetParameter(layer=[{}] * 4)):
        with pytest.raises(LimitError, match="more than 3 layers"):
            read_net(source)


def test_set_field():
    solver = pb.SolverParameter(stepvalue=[1], max_iter=5, train_state={"level": 2})
    for assignment in (
        "max_iter=1e3",
        "stepvalue=10,20",
        'snapshot_prefix=C:\\runs\\a="1" #2',
        "type='Adam'",
        "solver_mode = CPU",
        "train_state.stage=val",
    ):
        set_field(solver, assignment)
    assert solver == pb.SolverParameter(
        max_iter=1000,
        stepvalue=[10, 20],
        snapshot_prefix='C:\\runs\\a="1" #2',
        type="Adam",
        solver_mode="CPU",
        train_state={"level": 2, "stage": ["val"]},
    )


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("max_iter", "Expected field=value"),
        ("maxiter=1", 'did you mean "max_iter"'),
        ("max_iter=many", "\"max_iter=many\": expected a whole number for max_iter, found 'many'"),
        ("solver_mode=cpu", "choose from CPU, GPU"),
        ("max_iter.x=1", "not a single block"),
    ],
)
def test_set_field_mistakes(assignment, message):
    solver = pb.SolverParameter(max_iter=5)
    with pytest.raises(FormatError, match=message):
        set_field(solver, assignment)
    assert solver == pb.SolverParameter(max_iter=5)


def test_public_files_parse_as_protobuf_parses_them_or_are_refused_by_name(shared):
    refused = {}
    paths = [p for p in (shared / "corpus").rglob("*") if p.suffix in (".prototxt", ".pt")]
    for path in paths:
        kind, read = (
            (pb.SolverParameter, read_solver) if is_solver(path) else (pb.NetParameter, read_net)
        )
        assert is_solver(path) == ("solver" in path.name)
        try:
            read(path)
        except (UnsupportedError, FormatError) as error:
            refused[path.name] = str(error)
            continue
        written = path.read_text()
        if "device_id: [" not in written and len(written) < 20_000:
            assert Parser(written, "").parse(kind()) == text_format.Parse(written, kind())
    assert len(paths) > 100
    reasons = "video_data_param|cls3x"
    assert len(refused) == 2 and all(re.search(reasons, error) for error in refused.values())


@pytest.mark.parametrize("written", ["stride: [1, 2, 2]", "stride: 1 stride: 2 stride: 2"])
def test_pooling_may_have_a_size_for_each_axis(written):
    net = read_net(f"layer {{ pooling_param: {{ kernel_size: [3, 3, 3] {written} pad: 1 }} }}")
    expected = pb.PoolingParameter(kernel_size=3, stride_shape={"dim": [1, 2, 2]}, pad=1)
    assert net.layer[0].pooling_param == expected


def test_the_old_format_takes_the_forks_types_and_blocks():
    [layer] = read_net("layers { bn_param { bn_mode: INFERENCE } type: BN }").layer
    assert layer == pb.LayerParameter(type="BN", bn_param={"bn_mode": "INFERENCE"})
