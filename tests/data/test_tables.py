"""CSV, libsvm and MATLAB files, TOP=FILE, image lists and labels files, as people save them."""

from pathlib import Path

import h5py
import numpy as np
import pytest

from minicaffe.data.classes import read_names
from minicaffe.data.dataset import open_data
from minicaffe.data.forms import Part, parts_of
from minicaffe.data.needs import Needs, Target
from minicaffe.errors import FormatError, MinicaffeError

X = np.array([[1.5, 1234], [-0.25, 7], [3, 8]], np.float32)
SINGLE = Needs(targets={"label": Target.CLASS}, training=True)
MULTI = Needs(targets={"label": Target.CLASSES}, absent=-1, outputs=3, training=True)


def opened(text, needs=SINGLE, name="t.csv", source=None):
    Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return open_data(source or name, needs)


def check(dataset, labels=(1, 0, 1), names=("cat", "dog")):
    np.testing.assert_array_equal(dataset.arrays()["data"], X)
    np.testing.assert_array_equal(dataset.arrays()["label"], labels)
    assert dataset.class_names == list(names)


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,1234,dog\n-0.25,7,cat\n3,8,dog\n",
        "\ufeffLABEL\ta\tb\r\ndog\t1.5\t1234\r\n\r\ncat\t-.25\t7\r\ndog\t3\t8",
        "Pets, 2024;;\n;;\na;b;Label;\n1,5;1.234;dog;\n;;;\n-0,25;7;cat;\n3;8;dog;\n",
        "sep=;\na;b;label\n1,5;1 234;dog\n−0,25;7;cat\n3;8;dog\n",
        '"a","b","label"\n"1.5","1,234","dog"\n"-0.25","7","cat"\n"3","8","dog"\n',
        'a,b,label\n"1,5",1234,dog\n"-0,25",7,cat\n3,8,dog\n',
        ",0,1,label\n5,1.5,1234,dog\n2,-0.25,7,cat\n9,3,8,dog\n",
        '"a" "b" "label"\n"1" 1.5 1234 "dog"\n"2" -0.25 7 "cat"\n"3" 3 8 "dog"\n',
        'ID, a, note, b, label\n1, 1.5, "x,\ny", 1234, dog\n2, -0.25, , 7, cat\n3, 3, z, 8, dog\n',
        "a,b,label_dog,label_cat\n1.5,1234,1,0\n-0.25,7,0,1\n3,8,TRUE,FALSE\n",
        "file,a,b,label\nx.jpg,1.5,1234,dog\ny.jpg,-0.25,7,cat\nz.jpg,3,8,dog\n",
    ],
)
def test_saved_forms_give_the_clean_result(here, text):
    check(opened(text, SINGLE.knowing(["cat", "dog"]) if "label_" in text else SINGLE))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,label\n1,,dog\n2,3,cat\n", 'line 2, column "b".*empty cell'),
        ("a,b,label\n1,2,dog\n\n2,nan,cat\n", 'line 4, column "b".*"nan"'),
        ("a,b,label\n1,2%,dog\n2,3%,cat\n", 'line 2, column "b".*"2%"'),
        ("a,b,label\n1,2,dog\n1,5,3,cat\n2,3,cat\n", "line 3: expected 3 cells, found 4"),
        ("a;b;label\n1.234;2;dog\n2;3;cat\n", 'line 2, column "a".*thousands'),
        ("a;b;label\n1,5;2;dog\n2.5;3;cat\n", "one decimal mark"),
        ("a,label\n1,dog\n2,\n3,cat\n", "line 3: the label is empty"),
        ("a,label\n1,0\n2,1\n3,l\n4,1\n", 'line 4: found the label "l"'),
        ("a,label\n1,dog\n2,Dog\n", 'line 3.*"Dog", and earlier "dog"'),
        ("a,label\n1,dog\n2,cat\n3,Total\n", 'line 4.*"Total"'),
        ('a,label\n1,"dog\n2,cat\n', "line 2: a quote is not closed"),
        ("a,label\n1,dog\n".encode("utf-16"), "UTF-16"),
        ("a,label\n1,bébé\n".encode("cp1252"), "line 2.*not UTF-8"),
        ("a,label\n", "no rows"),
    ],
)
def test_doubtful_tables_name_the_cause(here, text, message):
    with pytest.raises(MinicaffeError, match=message):
        opened(text)


@pytest.mark.parametrize("header", ["", "a,b,pet\n"])
def test_the_advice_for_a_missing_label_column_works(here, header):
    text = header + "1.5,1234,dog\n-0.25,7,cat\n3,8,dog\n"
    with pytest.raises(MinicaffeError) as caught:
        opened(text)
    check(opened(text, source=str(caught.value).partition("as in ")[2].split()[0]))


def test_test_data_follows_the_columns_and_classes_of_training(here):
    needs = Needs(class_names=("dog", "ant"), columns="a,b")
    found = opened("B,label,a\n1,ant,2\n", needs).arrays()
    assert (found["data"].tolist(), found["label"].tolist()) == ([[2, 1]], [1])
    with pytest.raises(MinicaffeError, match='no column "b"'):
        opened("c,label,a\n1,ant,2\n", needs)
    with pytest.raises(MinicaffeError, match='line 2: "bee" is not one of'):
        opened("a,b,label\n1,2,bee\n", needs)


def test_accents_have_one_spelling(here):
    assert opened("a,label\n1,caf\xe9\n2,cafe\u0301\n").class_names == ["caf\xe9"]


def test_several_labels_and_several_tops(here):
    expected = [[1, 1], [-1, -1], [-1, 1]]
    text = "a,b,label\n1.5,1234,dog;cat\n-0.25,7,\n3,8,dog\n"
    check(opened(text, MULTI), expected)
    text = "label_cat,a,b,label_dog\n1,1.5,1234,1\n-1,-0.25,7,-1\n-1,3,8,1\n"
    check(opened(text, MULTI), expected)
    found = opened("age,a,Height\n1,2,3\n", Needs(("x", "height", "age"))).arrays()
    assert {k: v.tolist() for k, v in found.items()} == {"x": [[2]], "height": [3], "age": [1]}


@pytest.mark.parametrize("first", [0, 1])
def test_libsvm(here, first):
    a, b = first, first + 1
    text = f"+1 {a}:1.5 {b}:1234\n-1 qid:3 {a}:-.25 {b}:7 # x\n+1 {a}:3 {b}:8\n"
    train = opened(text, name="t")
    check(train, names=["-1", "1"])
    needs = Needs(class_names=("-1", "1"), columns=train.columns, targets=SINGLE.targets)
    for index, row in ((a, [5, 0]), (b, [0, 5])):
        found = opened(f"+1 {index}:5\n", needs, "t").arrays()
        assert (found["data"].tolist(), found["label"].tolist()) == ([row], [1])
    labels = opened(f"0,2 {a}:1\n {a}:2\n1 {a}:3\n", MULTI, "t").arrays()["label"]
    assert labels.tolist() == [[1, -1, 1], [-1, -1, -1], [-1, 1, -1]]
    with pytest.raises(MinicaffeError, match="line 2"):
        opened("1 1:2\n1 1:x\n", name="t")


@pytest.mark.parametrize("features", [X, X.T])
def test_matlab(here, features):
    with h5py.File("new.mat", "w", userblock_size=512) as file:
        file["X"], file["y"] = features.T, [[1.0, 0, 1]]
    check(open_data("data=new.mat:X,label=new.mat:y", SINGLE), names=())
    names = np.array(["dog", "cat", "dog"], object)
    pytest.importorskip("scipy.io").savemat("old.mat", {"data": features, "label": names})
    check(open_data("old.mat", SINGLE))


def test_tops_from_several_files(here):
    np.save("lr=1,n=2.npy", X)
    np.save("y.npy", ["dog", "cat", "dog"])
    check(open_data("data=lr=1,n=2.npy,label=y.npy", SINGLE))
    for heading in ("", "label\n", "pet\n"):
        Path("y.csv").write_text(heading + "dog\ncat\ndog\n")
        check(open_data("label=y.csv,data=lr=1,n=2.npy", SINGLE))
    assert parts_of("lr=1,n=2.npy") == {}
    assert parts_of(r"data=C:\x.npy,label=D:\d.mat:y") == {
        "data": Part(Path(r"C:\x.npy")),
        "label": Part(Path(r"D:\d.mat"), "y"),
    }


@pytest.mark.parametrize(
    "text",
    [
        "my a.png big dog\nb.JPG cat\n",
        '# pets\nfile label\n"my a.png"\tbig dog\n"b.JPG"\tcat\n',
        "my a.png,big dog\r\nb.JPG,cat\r\n",
        "id;Label;file\n7;big dog;my a.png\n8;cat;b.JPG\n",
    ],
)
@pytest.mark.parametrize("name", ["l.txt", "l.csv"])
def test_image_lists_with_names(here, text, name):
    found = opened(text, name=name)
    assert found.records.names == ["my a.png", "b.JPG"]
    assert (found.class_names, found.arrays()["label"].tolist()) == (["big dog", "cat"], [0, 1])


@pytest.mark.parametrize(
    "text",
    ["a b\r\n\r\nc \n", '\ufeffname;\n"a b";\nc;\n', "a b, c", "1: c\n0: a b\n", "a b,0\nc,1\n"],
)
def test_labels_files(here, text):
    Path("names").write_bytes(text.encode())
    assert read_names("names") == ["a b", "c"]


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.svm", "# 1:2\n", "only comments"),
        ("a.csv", "a,b,label\n1,2,0\n1\t500,2,1\n", 'line 3, column "a"'),
    ],
)
def test_odd_files_get_our_own_errors(tmp_path, name, text, words):
    (tmp_path / name).write_text(text)
    with pytest.raises(FormatError, match=words):
        open_data(tmp_path / name, Needs(("x", "label")))
