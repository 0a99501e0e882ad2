"""AnnotatedData, on synthetic pictures."""

import numpy as np
import pytest

import minicaffe
from minicaffe.data.annotated import annotated_datum
from minicaffe.data.datums import raw_datum
from minicaffe.data.images import encode_image
from minicaffe.data.resize import resize
from minicaffe.data.samplers import Samplers, moved
from minicaffe.errors import MinicaffeError
from minicaffe.layers.base import TEST, TRAIN
from minicaffe.layers.data.source import Portion
from minicaffe.schema import pb
from minicaffe.solver.epoch import Epoch
from tests import synthetic_boxes
from tests.data.samples import assert_same, build, pixels, write_database, write_records

HEIGHT, WIDTH = 60, 80
WARP = "resize_param { height: 48 width: 56 interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4] }"
PAD = WARP.replace("{", "{ resize_mode: FIT_LARGE_SIZE_AND_PAD")
MOVES = "mirror: true expand_param { prob: 0.5 max_expand_ratio: 2 }"
COLOURS = """distort_param { brightness_prob: 0.5 brightness_delta: 32 hue_prob: 0.5 hue_delta: 18
    contrast_prob: 0.5 contrast_lower: 0.5 contrast_upper: 1.5 random_order_prob: 0.5 }"""
SAMPLER = """batch_sampler { sampler { min_scale: 0.5 min_aspect_ratio: 0.5 max_aspect_ratio: 2 }
    sample_constraint { min_object_coverage: 0.5 } max_sample: 2 max_trials: 20 }"""
EVERYTHING = f"{WARP} {MOVES} {COLOURS} crop_size: 40"


def record(image, boxes, label=-1, encoded=False):
    datum = pb.Datum.FromString(raw_datum(image, label))
    if encoded:
        datum.data, datum.encoded = encode_image(image, "png"), True
    return annotated_datum(datum, boxes)


def write_blocks(path, encoded=False):
    """Seven black pictures. Picture i has a white block of class i + 1, but the sixth has none."""
    records = []
    for index in range(7):
        image = np.zeros((HEIGHT, WIDTH, 3), np.uint8)
        x1, y1, x2, y2 = 5 + 6 * index, 30 - 4 * index, 35 + 6 * index, 55 - 4 * index
        image[y1:y2, x1:x2] = 255 * (index != 5)
        box = (index + 1, (x1 / WIDTH, y1 / HEIGHT, x2 / WIDTH, y2 / HEIGHT), index == 2)
        records.append(record(image, [box] * (index != 5), encoded=encoded))
    return write_records(path, records)


@pytest.fixture(autouse=True)
def blocks(here):
    write_blocks(here / "db")


def layer(transform="", own="", batch=4, source="db"):
    return f"""layer {{ name: "feed" type: "AnnotatedData" top: "data" top: "label"
        data_param {{ source: "{source}" batch_size: {batch} }}
        transform_param {{ {transform} }} annotated_data_param {{ {own} }} }}"""


def batch(net):
    return {name: array.copy() for name, array in net.forward().items()}


def test_the_labels_list_the_boxes_of_each_batch():
    net = build(layer(batch=5))
    assert net.blobs["label"].shape == (1, 1, 1, 8)
    rows = batch(net)["label"][0, 0]
    np.testing.assert_allclose(rows[2], [2, 3, 0, 17 / 80, 22 / 60, 47 / 80, 47 / 60, 1], 1e-6)
    assert batch(net)["label"][0, 0, :, :2].tolist() == [[1, 7], [2, 1], [3, 2], [4, 3]]
    net = build(layer(batch=1))
    assert [batch(net) for _ in range(6)][5]["label"].tolist() == [[[[-1] * 8]]]


@pytest.mark.parametrize(
    ("transform", "own"),
    [
        (f"{WARP} {MOVES}", SAMPLER),
        (f"{PAD} {MOVES} crop_h: 40 crop_w: 50", SAMPLER),
        (f"{WARP.replace('{', '{ resize_mode: FIT_SMALL_SIZE')} {MOVES} crop_size: 44", SAMPLER),
        (f"{MOVES} crop_height: 50 crop_width: 70", ""),
    ],
)
def test_boxes_follow_their_pixels(transform, own):
    net, seen = build(layer(transform, own, 7)), 0
    for _ in range(12):
        found = batch(net)
        height, width = found["data"].shape[2:]
        for image, _, _, *corners, _ in found["label"][0, 0]:
            corners = np.array(corners) * ([width, height] * 2)
            if (corners[2:] - corners[:2]).min() > 4:
                ys, xs = np.nonzero(found["data"][int(image), 0] > 127)
                drawn = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]
                np.testing.assert_allclose(drawn, corners, atol=3)
                seen += 1
    assert seen > 50


def test_an_expanded_picture_lies_whole_on_the_undistorted_mean(here):
    image = pixels(1, 20, 30)[0] // 2
    write_records(here / "one", [record(image, [(1, (0, 0, 1, 1), False)])])
    transform = """expand_param { max_expand_ratio: 3 } mean_value: [200, 210, 220]
        distort_param { contrast_prob: 1 contrast_lower: 2 contrast_upper: 2 }"""
    net = build(layer(transform, batch=1, source="one"))
    for _ in range(5):
        found = batch(net)
        canvas = found["data"][0].transpose(1, 2, 0)
        x1, y1, x2, y2 = np.rint(found["label"].ravel()[3:7] * (canvas.shape[1::-1] * 2)).astype(
            int
        )
        canvas[y1:y2, x1:x2] -= image * 2.0 - [200, 210, 220]
        assert not canvas.any()


def test_raw_and_encoded_records_give_the_same(here):
    write_blocks(here / "encoded", encoded=True)
    assert_same(*(batch(build(layer(EVERYTHING, SAMPLER, source=s))) for s in ("db", "encoded")))


def test_workers_share_one_workers_batches():
    sizes = "resize_param { prob: 0.5 height: 9 width: 9 }" + WARP.replace("{", "{ prob: 0.5")
    text = (f"{sizes} {MOVES} {COLOURS}", "yolo_data_type: 1")
    whole, shapes = build(layer(*text, 4)), []
    parts = [build(layer(*text, 2), rank=rank, world=2) for rank in (0, 1)]
    for _ in range(60):
        expected = batch(whole)
        shapes.append(expected["data"].shape)
        for rank, part in enumerate(parts):
            assert_same(batch(part), {name: array[rank::2] for name, array in expected.items()})
    assert len(set(shapes)) == 2 and shapes == [shape for shape in shapes[::10] for _ in range(10)]


def test_training_resumes_exactly(here):
    net = layer(f"{EVERYTHING} scale: 0.001", SAMPLER).replace(
        "batch_size", "shuffle: true batch_size"
    )
    (here / "net.prototxt").write_text(f"""{net}
        layer {{ name: "fc" type: "InnerProduct" bottom: "data" top: "fc"
            inner_product_param {{ num_output: 2 weight_filler {{ type: "xavier" }} }} }}
        layer {{ name: "a" type: "Reduction" bottom: "fc" top: "a" loss_weight: 1
            reduction_param {{ operation: SUMSQ }} }}
        layer {{ name: "b" type: "Reduction" bottom: "label" top: "b" }}""")
    (here / "solver.prototxt").write_text(
        'net: "net.prototxt" base_lr: 0.001 lr_policy: "fixed" iter_size: 2 snapshot: 3 '
        'max_iter: 9 snapshot_prefix: "run"'
    )
    first, second = (minicaffe.get_solver("solver.prototxt") for _ in range(2))
    first.step(5)
    second.restore("run_iter_3.solverstate")
    second.step(2)
    assert np.array_equal(first.net.params["fc"][0].data, second.net.params["fc"][0].data)
    assert first.net.blobs["b"].data == pytest.approx(second.net.blobs["label"].data.sum())


@pytest.mark.parametrize("own", ["", "yolo_data_type: 1 yolo_data_jitter: 0"])
def test_an_epoch_has_each_record_once(own):
    net = build(layer(own=own), TEST)
    net.forward()
    sizes, classes = [], []
    for _ in Epoch(net).run():
        labels = net.blobs["label"].data
        sizes.append(len(net.blobs["data"].data))
        classes += (labels[labels[..., 3] > 0][:, 0] + 1 if own else labels[0, 0, :, 1]).tolist()
    assert (sizes, classes) == ([4, 3], [1, 2, 3, 4, 5, 7])


def test_a_portion_is_cut_by_image():
    net = build(layer(batch=6), TEST)
    net.layers[0].position, net.layers[0].portion = 4, Portion(3, 2)
    found = batch(net)
    assert found["label"][0, 0, :, :2].tolist() == [[0, 5], [2, 7], [3, 5], [5, 7]]
    assert np.array_equal(found["data"][:3], found["data"][3:])
    net.layers[0].position, net.layers[0].portion = 5, Portion(1, 1)
    assert batch(net)["label"].tolist() == [[[[-1] * 8]]]


def test_yolos_labels():
    own = "yolo_data_type: 1 train_diffcult: false batch_sampler {}"
    labels = batch(build(layer(own=own)))["label"]
    assert labels.shape == (4, 1, 300, 5) and not labels[:, 0, 1:].any() and not labels[2].any()
    np.testing.assert_allclose(labels[1, 0, 0], [1, 26 / 80, 38.5 / 60, 30 / 80, 25 / 60], 1e-6)


def test_yolos_jitter_is_on_by_default():
    net = build(layer(own="yolo_data_type: 1", batch=1), TEST)
    shares = np.array([net.forward()["data"].shape[2:] for _ in range(400)]) / (HEIGHT, WIDTH)
    assert shares.min() >= 0.7 and 0.14 < (shares == 1).all(axis=1).mean() < 0.26
    assert shares.mean() == pytest.approx(1 - 0.2 * 0.075 - 0.6 * 0.15 - 0.006, abs=0.015)


def test_records_for_classification(here):
    images = pixels(3)
    write_records(here / "plain", [record(image, None, 7 + i) for i, image in enumerate(images)])
    found = batch(build(layer("resize_param { height: 5 width: 6 }", batch=3, source="plain")))
    assert found["label"].tolist() == [[[[7]]], [[[8]]], [[[9]]]]
    assert np.array_equal(found["data"][2], resize(images[2], 5, 6).transpose(2, 0, 1))
    assert batch(build(layer(own="anno_type: BBOX", source="plain")))["label"].shape == (1, 1, 1, 8)


def test_boxes_in_units_of_the_scales():
    sizes = "height: 30 width: 30 height_scale: 60 width_scale: 160"
    found = batch(build(layer(f"resize_param {{ resize_mode: FIT_SMALL_SIZE {sizes} }}", batch=1)))
    assert found["data"].shape == (1, 3, 30, 40)
    np.testing.assert_allclose(
        found["label"].ravel()[3:7], [2.5 / 160, 15 / 60, 17.5 / 160, 27.5 / 60]
    )


def test_emit_constraints():
    boxes = np.array([[n, 0, x, 0, x + 0.5, 1, 0] for n, x in enumerate([0, 0.25, 0.375, 0.5])])
    window = np.array([0, 0, 0.5, 1])
    constraints = [
        (None, [0, 1, 2]),
        (pb.EmitConstraint(), [0, 1]),
        (pb.EmitConstraint(emit_type="MIN_OVERLAP", emit_overlap=0.5), [0]),
    ]
    for emit, kept in constraints:
        assert moved(boxes, window, emit)[:, 0].tolist() == kept


def test_a_window_meets_every_bound():
    bounds = {"min_jaccard_overlap": 0.1, "min_object_coverage": 1, "max_sample_coverage": 0.5}
    sampler = pb.BatchSampler(sampler={"min_scale": 0.2}, sample_constraint=bounds)
    samplers, random = Samplers([sampler]), np.random.default_rng(0)
    boxes = np.array([[1, 0, 0.3, 0.3, 0.6, 0.6, 0]])
    windows = np.array([samplers.window(boxes, random) for _ in range(50)])
    assert (windows[:, :2] <= 0.3).all() and (windows[:, 2:] >= 0.6).all()
    areas = (windows[:, 2:] - windows[:, :2]).prod(axis=1)
    assert areas.min() >= 0.18 and areas.max() <= 0.9
    assert samplers.window(boxes[:0], random) is None
    assert Samplers([pb.BatchSampler(use_original_image=False)]).window(boxes, random) is None


@pytest.mark.parametrize(
    ("own", "labels"), [("", (1, 1, 1, 8)), ("yolo_data_type: 1", (4, 1, 300, 5))]
)
def test_a_dry_net_needs_no_data(own, labels):
    net = build(layer(WARP, own, source="absent"), dry=True)
    assert (net.blobs["data"].shape, net.blobs["label"].shape) == ((4, 3, 48, 56), labels)


@pytest.mark.parametrize(
    ("transform", "own", "words"),
    [
        ("noise_param { clahe: true jpeg: 50 }", "", "clahe and jpeg"),
        ("noise_param { saltpepper: true }", "", "needs a value"),
        ("scale_factors: 2", "", "scale_factors"),
        ("resize_param { height: 5 }", "", "height and a width"),
        ("resize_param { height: 5 width: 5 center_object: true }", "", "center_object"),
        ("resize_param { height: 5 width: 5 resize_mode: FIT_SMALL_SIZE }", "", "batch_size 1"),
        (PAD.replace("{", "{ pad_value: [1, 2]"), "", "pad_value has 2"),
        (WARP * 2, "", "add up to 1"),
        ("expand_param { max_expand_ratio: inf }", "", "max_expand_ratio"),
        ("distort_param { contrast_prob: 1 contrast_lower: 2 }", "", "contrast_lower"),
        ("distort_param { hue_prob: nan }", "", "hue_prob"),
        ("crop_size: 61", "", "crop_size is 61"),
        ("", SAMPLER, "resize or crop"),
        ("", "batch_sampler { sampler { max_scale: 2 } }", "max_scale"),
        ("", "batch_sampler { max_trials: 4000000000 }", "max_trials"),
        ("", "yolo_data_type: 2", "0 or 1"),
        ("", "yolo_data_type: 1 yolo_data_jitter: 2", "yolo_data_jitter"),
    ],
)
def test_refused_settings(transform, own, words):
    with pytest.raises(MinicaffeError, match=words):
        build(layer(transform, own), TRAIN).forward()


def test_refused_records(here):
    image, box = pixels(1)[0], (1, (0, 0, 1, 1), False)
    floats = annotated_datum(pb.Datum(channels=1, height=1, width=1, float_data=[1]), [])
    write_database(here / "plain", [image])
    with pytest.raises(MinicaffeError, match="with a Data layer"):
        build(layer(source="plain"))
    bad = {
        "damaged": record(image, [box])[:-3],
        "not finite": record(image, [(1, (0, np.nan, 1, 1), False)]),
        "anno_type: BBOX": record(image, None),
        "301 boxes": record(image, [box] * 301),
        "float_data": floats,
    }
    for index, (words, second) in enumerate(bad.items()):
        write_records(here / f"bad{index}", [record(image, [box]), second])
        with pytest.raises(MinicaffeError, match=f'key "00000001".*{words}'):
            build(layer(WARP, "yolo_data_type: 1", source=f"bad{index}")).forward()


def test_synthetic_shapes_differ_from_their_ground(here):
    synthetic_boxes.write(here / "shapes", 20, 48, 0)
    found = batch(build(layer(batch=20, source="shapes/lmdb")))
    rows = found["label"][0, 0]
    assert set(rows[:, 1]) == {1, 2, 3} and set(np.bincount(rows[:, 0].astype(int))) == {1, 2, 3}
    for image, _, _, x1, y1, x2, y2, _ in rows:
        picture = found["data"][int(image)]
        centre = picture[:, int((y1 + y2) * 24), int((x1 + x2) * 24)]
        assert abs(centre - np.median(picture, axis=(1, 2))).sum() > 90
