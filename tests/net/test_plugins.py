"""Users' layers: their own blocks, the ways to load them, and --data for those that we lack."""

import subprocess
import sys
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pytest

import minicaffe
from minicaffe.errors import MinicaffeError
from minicaffe.layers import registry
from minicaffe.net.definition import read_definition
from minicaffe.net.feed import feed_from
from minicaffe.schema import pb, to_text

INPUT = 'input: "x" input_shape { dim: 2 }\n'
PLUGIN = """
from dataclasses import dataclass
import minicaffe

@dataclass
class Settings:
    by: float = 1.0

@minicaffe.register_layer("Times", *{more})
class Times(minicaffe.Layer):
    own_blocks = {{"times_param": Settings}}

    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)

    def forward(self, bottom, top):
        top[0].data[...] = self.times_param.by * bottom[0].data
"""
TIMES = """
layer { name: "d" type: "DummyData" top: "x"
        dummy_data_param { shape { dim: 1 } data_filler { value: -2 } } }
layer { name: "t" bottom: "x" top: "y" times_param { by: 3.5 } type: "Times" }
layer { name: "r" type: "ReLU" bottom: "x" top: "z" }
"""


@dataclass
class Inner:
    size: int


@dataclass
class Settings:
    rate: float = 0.5
    on: bool = False
    mode: Literal["FAST", "EXACT"] = "FAST"
    note: str = ""
    steps: list[int] = field(default_factory=list)
    inner: list[Inner] = field(default_factory=list)
    filler: pb.FillerParameter | None = None


@pytest.fixture(autouse=True)
def odd(monkeypatch):
    monkeypatch.setattr(registry, "_factories", dict(registry._factories))

    @minicaffe.register_layer("Odd")
    class Odd(minicaffe.Layer):
        own_blocks = {"odd_param": Settings, "flip_param": Settings}  # noqa: RUF012


def odd_net(blocks):
    return f'{INPUT}layer {{ name: "o" type: "Odd" bottom: "x" top: "y" {blocks} }}'


def test_a_layer_reads_its_own_block():
    text = odd_net("""odd_param { rate: -1e-3 on: true mode: EXACT note: "a } b"  # a comment }
        steps: 1 steps: [2, 3] inner { size: 4 } inner: < size: 5 >, filler { std: 2 } }""")
    filler = pb.FillerParameter(std=2)
    expected = Settings(-1e-3, True, "EXACT", "a } b", [1, 2, 3], [Inner(4), Inner(5)], filler)
    written = to_text(read_definition(text))
    assert "own_block" not in written
    for source in (text, written, read_definition(text)):
        layer = minicaffe.Net(source).layers[-1]
        assert (layer.odd_param, layer.flip_param) == (expected, Settings())


def test_its_block_may_have_the_name_of_one_of_ours():
    assert minicaffe.Net(odd_net("flip_param { rate: 2 }")).layers[-1].flip_param.rate == 2


def test_the_old_format_has_own_blocks_too():
    text = INPUT + 'layers { name: "o" type: ODD bottom: "x" top: "y" odd_param { rate: 2 } }'
    assert minicaffe.Net(text).layers[-1].odd_param.rate == 2


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ("odd_param { rat: 1 }", r'"o".*odd_param: unknown field "rat" \(did you mean "rate"'),
        ("odd_param { rate: high }", "expected a number for rate"),
        ("odd_param { rate: 1 rate: 2 }", "given twice"),
        ("odd_param { mode: SLOW }", "choose from FAST, EXACT"),
        ("odd_param { inner { } }", "needs size"),
        ("odd_param { filler { sdt: 1 } }", 'unknown field "sdt"'),
        ("od_param { }", r'unknown field "od_param".*own_blocks = \{"od_param": Settings\}'),
        ("relu_param { slope: 1 }", 'unknown field "slope" in ReLUParameter'),
        ("odd_param { rate: 1", "never closed"),
        ("odd: 1", 'line 2: unknown field "odd"'),
    ],
)
def test_mistakes_in_own_blocks_are_named(blocks, message):
    with pytest.raises(MinicaffeError, match=message):
        minicaffe.Net(odd_net(blocks))


def test_an_unknown_layer_and_an_unknown_field_get_different_advice():
    with pytest.raises(MinicaffeError, match=r'(?s)"Times".*--plugin MODULE') as layer:
        minicaffe.Net(TIMES)
    with pytest.raises(MinicaffeError, match=r"(?s)line 2: unknown field.*delete it") as setting:
        minicaffe.Net(INPUT + 'layer { type: "ReLU" bottom: "x" relu_param { slope: 1 } }')
    assert "unknown field" not in str(layer.value)
    assert "register_layer" not in str(setting.value)


def run(folder, *words):
    (folder / "net.prototxt").write_text(TIMES)
    program = "import sys; from minicaffe.cli import main; sys.path[:1] = ['site']; exit(main())"
    command = [sys.executable, "-c", program, "test", "net.prototxt", "-iterations", "1", *words]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    return done.stdout + done.stderr


@pytest.mark.parametrize("name", ["mine", "mine.py"])
def test_the_plugin_flag(tmp_path, name):
    (tmp_path / "mine.py").write_text(PLUGIN.format(more=[]))
    assert "y = -7" in run(tmp_path, "--plugin", name)


def test_a_missing_plugin(tmp_path):
    assert 'module "mine" was not found' in run(tmp_path, "--plugin", "mine")


def test_an_installed_plugin_adds_names_and_replaces_none(tmp_path):
    (about := tmp_path / "site" / "mine-1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (about / "entry_points.txt").write_text("[minicaffe.plugins]\nbroken = absent\nmine = mine\n")
    (about.parent / "mine.py").write_text(PLUGIN.format(more=["ReLU"]))
    output = run(tmp_path)
    assert all(text in output for text in ("y = -7", "z = 0", '"absent" failed', '"ReLU"'))


LACKING = """
%s { name: "d" type: %s top: "data" top: "label"
     transform_param { mirror: true mean_value: 1 fix_crop: true }
     video_data_param { source: "gone" batch_size: 3 modality: RGB } }
"""


@pytest.mark.parametrize("form", [("layer", '"VideoData"'), ("layers", "VIDEO_DATA")])
def test_data_replaces_a_layer_that_we_lack(form):
    with pytest.raises(MinicaffeError, match="--data"):
        minicaffe.Net(LACKING % form)
    definition = read_definition(LACKING % form)
    maps = np.arange(6 * 4.0).reshape(6, 1, 2, 2)
    feed_from(definition, {"data": maps, "label": maps}, minicaffe.TEST)
    net = minicaffe.Net(definition)
    for batch in np.split(maps, 2):  # Mirroring only the pictures would part them from their maps.
        found = net.forward()
        assert np.array_equal(found["data"], batch - 1)
        assert np.array_equal(found["label"], batch)
