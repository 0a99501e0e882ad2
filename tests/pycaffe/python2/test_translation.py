"""Translation alone, in this process."""

import traceback

import numpy as np
import pytest

from minicaffe.pycaffe import scipy_images
from minicaffe.pycaffe.python2.namespace import execute
from minicaffe.pycaffe.python2.translation import Language, language


def run(source, **scope):
    execute(source, "old.py", scope)
    return scope


@pytest.mark.parametrize(
    "source, expected",
    [
        ("print 1", Language.TWO),
        ("import os, cPickle", Language.TWO),
        ("if 1:\n\tx = 1\n        y = 2", Language.TWO),
        ("x = 'C:\\Users'", Language.TWO),
        ("print(1 / 2)", Language.EITHER),
        ("try:\n    import cPickle\nexcept ImportError:\n    pass", Language.EITHER),
        ("from __future__ import print_function\nprint(1, end='')", Language.EITHER),
        ("print(1, end='')", Language.THREE),
        ("x = f'{1 / 2}'", Language.THREE),
        ("def f(x: int): pass", Language.THREE),
        ("a, *b = 1, 2", Language.THREE),
        ("x = f'{1}'\nprint x", Language.THREE),
        ("x = = 1", Language.THREE),
    ],
)
def test_language(source, expected):
    assert language(source, "old.py") is expected


def test_a_mistake_in_python_2_is_reported_and_not_its_print():
    with pytest.raises(SyntaxError) as caught:
        language("print 1\n\nx = = 1\n", "old.py")
    assert (caught.value.filename, caught.value.lineno) == ("old.py", 3)


def test_lines_survive_fixers_that_add_and_remove_some():
    source = """\
class A(object):
    __metaclass__ = type
    def f(self, (a, b), (c, d)):
        print \\
            a
        return a / b
A().f((1, 0), (1, 1))
"""
    with pytest.raises(ZeroDivisionError) as caught:
        run(source)
    frames = traceback.extract_tb(caught.tb)
    assert [frame.lineno for frame in frames if frame.filename == "old.py"] == [7, 6]


def test_future_imports_hold(capsys):
    run("from __future__ import division, print_function\nx = 7L\nx /= 2\nprint(x, 1 / 2, sep='|')")
    assert capsys.readouterr().out == "3.5|0.5\n"


def test_floats_are_indices_and_sizes():
    source = """
import numpy as np
import numpy.random as npr
from numpy import *
n = np.round(2.2)
a = zeros((n, 2 * n)).reshape(n, -1)
a[n - 1, n:] += np.full(n, 0.5)
picked = npr.choice(5, size=n, replace=False)
largest = max(-1, 0)
"""
    scope = run(source)
    assert scope["a"].tolist() == [[0, 0, 0, 0], [0, 0, 0.5, 0.5]]
    assert (len(scope["picked"]), scope["largest"]) == (2, 0)
    with pytest.raises(IndexError, match="out of bounds"):
        run("i = 9.0\na[i]", a=np.zeros(2))
    with pytest.raises(TypeError):
        np.zeros(2.0)


def test_pickles_of_python_2_are_read(tmp_path):
    """A float32 array of [1.0], whose bytes are not ASCII, in protocol 0."""
    (tmp_path / "old.pkl").write_text(
        "cnumpy.core.multiarray\n_reconstruct\n(cnumpy\nndarray\n(I0\ntS'b'\ntR(I1\n(I1\nt"
        "cnumpy\ndtype\n(S'f4'\nI0\nI1\ntR(I3\nS'<'\nNNNI-1\nI-1\nI0\ntbI00\nS'\\x00\\x00\\x80?'\ntb.",
        newline="\n",
    )
    source = "import cPickle\nwith open(path) as f: found = cPickle.load(f)"
    assert run(source, path=tmp_path / "old.pkl")["found"].tolist() == [1.0]


def test_lmdb_takes_text_keys(tmp_path):
    source = """
import lmdb
with lmdb.open(path) as env, env.begin(write=True) as txn:
    txn.put('%02d' % 7, 'value')
    found = txn.get('07'), [str(key) for key, _ in txn.cursor()], {'a': 1}.get('a')
"""
    assert run(source, path=str(tmp_path))["found"] == (b"value", ["07"], 1)


def test_an_image_passes_through_string_io():
    source = """
from StringIO import StringIO
from PIL import Image
out = StringIO()
Image.new('L', (3, 2), 9).save(out, 'PNG')
found = Image.open(StringIO(str(bytearray(out.getvalue())))).getpixel((2, 1))
"""
    assert run(source)["found"] == 9


def test_scipys_image_functions(tmp_path):
    ramp = np.array([[1.0, 2.0, 3.0]])
    scipy_images.imsave(tmp_path / "a.png", ramp)
    assert scipy_images.imread(tmp_path / "a.png").tolist() == [[0, 128, 255]]
    image = np.full((4, 8, 3), 7, np.uint8)
    for size in ((2, 4), 0.5, 50):
        np.testing.assert_array_equal(scipy_images.imresize(image, size), image[:2, :4])
