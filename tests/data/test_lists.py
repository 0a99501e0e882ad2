"""Image lists and window files, as people write them and get them wrong."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from minicaffe.data.lists import read_image_list
from minicaffe.data.windows import read_window_file
from minicaffe.errors import DataError, FileError, FormatError, MinicaffeError, NetError
from tests.data.samples import build, layer, pixels, read, write_images

LISTED = layer("ImageData", 'source: "list.txt" batch_size: 2')


@pytest.mark.parametrize(
    "text",
    [
        "my café 2.png 3\nb.png -1",
        "\ufeffmy café 2.png 3\r\nb.png -1\r\n\r\n",
        "\n  my café 2.png\t3 \t\n\nb.png   -1.0\n",
        "my café 2.png +3\rb.png\xa0-1e0\r",
    ],
)
def test_saved_forms_give_the_clean_result(here, text):
    (here / "list.txt").write_bytes(text.encode())
    listing = read_image_list("list.txt")
    assert listing.names == ["my café 2.png", "b.png"]
    assert listing.labels.tolist() == [[3], [-1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"a.png 0\n\nb.png cat\n", "line 3: expected a file name and 1"),
        (b"a.png 0 1\nb.png 1\n", "line 2: expected a file name and 2"),
        (b"a.png 0\nb.png 1 1\n", "line 2.*found 2"),
        (b"a.png 0\nb.png nan\n", "line 2"),
        (b"a.png 1e99\n", "line 1: the label 1e99 is too large"),
        (b" \n", "empty"),
        ("a.png 0".encode("utf-16"), "UTF-8"),
    ],
)
def test_bad_lists_name_the_line(here, text, message):
    (here / "list.txt").write_bytes(text)
    with pytest.raises(FormatError, match=message):
        read_image_list("list.txt")


def test_several_and_fractional_labels_are_kept(here):
    write_images(here, pixels(2)).write_text("0.png 1 -1 0.5\n1.png 0 1 -1\n")
    assert read(build(LISTED), 1)["label"].tolist() == [[1, -1, 0.5], [0, 1, -1]]


def test_a_list_without_labels_is_reported(here, caplog):
    write_images(here, pixels(2)).write_text("0.png\n1.png\n")
    assert read(build(LISTED), 1)["label"].tolist() == [0, 0]
    assert "no labels" in caplog.text
    (here / "list.txt").write_text("0.raw cat\n")
    with pytest.raises(FileError, match=r"line 1.*a file name, then labels"):
        build(LISTED)


def test_names_are_found_beside_the_list_and_under_a_root_without_a_slash(here):
    (here / "set").mkdir()
    write_images(here / "set", pixels(2))
    beside = layer("ImageData", 'source: "set/list.txt" batch_size: 2')
    assert read(build(beside), 1)["label"].tolist() == [0, 1]
    (here / "set" / "list.txt").rename("list.txt")
    assert read_image_list("list.txt", "set").read(1).shape == (9, 11, 3)


def test_a_missing_image_fails_its_own_batch_and_can_be_tried_again(here):
    write_images(here, pixels(4))
    (here / "3.png").rename("aside")
    net = build(LISTED)
    assert read(net, 1)["label"].tolist() == [0, 1]
    with pytest.raises(FileError, match=r'"feed".*list\.txt", line 4.*3\.png'):
        net.forward()
    (here / "aside").rename("3.png")
    assert read(net, 1)["label"].tolist() == [2, 3]


def test_sizes_may_differ_between_batches_or_under_a_crop(here):
    write_images(here, [pixels(1, 5, 6)[0], pixels(1, 7, 4)[0]])
    net = build(layer("ImageData", 'source: "list.txt"'))
    assert [net.forward()["data"].shape for _ in range(2)] == [(1, 3, 5, 6), (1, 3, 7, 4)]
    cropped = layer("ImageData", 'source: "list.txt" batch_size: 2', "crop_size: 4")
    assert build(cropped).forward()["data"].shape == (2, 3, 4, 4)
    with pytest.raises(DataError, match=r"line 2: the image is CxHxW = 3x7x4.*3x5x6"):
        build(LISTED).forward()


@pytest.mark.parametrize(
    ("options", "transform", "message"),
    [
        ("", "crop_size: 10", "crop_size is 10"),
        ("", "mean_value: [1, 2]", "2 mean_values"),
        ("", 'mean_value: 1 mean_file: "mean"', "keep one"),
        ("new_height: 4 new_width: 4", 'mean_file: "mean"', "mean_file is 3x9x11"),
        ("new_height: 4", "", "give both"),
        ("batch_size: 0", "", "at least 1"),
    ],
)
def test_impossible_settings_are_refused(data_sets, options, transform, message):
    with pytest.raises((DataError, NetError), match=message):
        build(layer("ImageData", f'source: "list.txt" {options}', transform))


WINDOWS = "# 0\n0.png\n3\n9\n11\n2\n4 0.9 1 1 4 4\n4 0.1 0 0 3 3\n"
WINDOWED = layer("WindowData", 'source: "w.txt" batch_size: 4', "crop_size: 4")


def test_windows_are_background_and_then_objects(here):
    write_images(here, pixels(1))
    (here / "w.txt").write_text(WINDOWS)
    found, planes = read(build(WINDOWED), 1), pixels(1)[0].transpose(2, 0, 1)
    assert found["label"].tolist() == [0, 0, 0, 4]
    assert (found["data"][:3] == planes[:, :4, :4]).all()
    assert (found["data"][3] == planes[:, 1:5, 1:5]).all()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n2\n", "\n3\n", "ends after line 8"),
        ("\n2\n", "\n1\n", "line 8.*count of windows"),
        ("1 1 4 4", "1 1 4 x", "line 7: expected a window"),
        ("1 1 4 4", "1 1 40 4", "line 7.*does not lie in"),
        ("1 1 4 4", "5 1 4 4", "line 7.*does not lie in"),
        ("4 0.9", "0 0.9", "line 7.*label above 0"),
        ("0.9", "0.2", "no window with overlap at or above"),
        ("0.png", "gone.png", r"gone\.png"),
    ],
)
def test_bad_window_files_name_the_line(here, old, new, message):
    write_images(here, pixels(1))
    (here / "w.txt").write_text(WINDOWS.replace(old, new))
    with pytest.raises(MinicaffeError, match=message):
        build(WINDOWED).forward()


PIECES = [*WINDOWS.encode().splitlines(True), b"a.png", b" ", b"\t", b"-", b"1e400", b"\xff", b"\r"]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=3), max_size=20))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "any.txt"
    path.write_bytes(b"".join(pieces))
    for reader in (read_image_list, read_window_file):
        try:
            assert reader(path).names
        except FormatError as error:
            assert "any.txt" in str(error)
