"""MultiBoxLoss against a plain version of its rules and against PyTorch, on synthetic boxes."""

import gc
import tracemalloc
from functools import partial

import numpy as np
import pytest
from google.protobuf import text_format

import minicaffe
from minicaffe.errors import MinicaffeError
from minicaffe.program.program import Program
from minicaffe.schema import pb
from tests.harness import Case, layer_tests

S = pb.MultiBoxLossParameter
N, K = 3, 60


def random_boxes(rng, count, spread=0.2):
    centres, sizes = rng.uniform(spread, 1 - spread, (count, 2)), rng.uniform(0.25, 0.5, (count, 2))
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def random_labels(rng, count, classes=(1, 2, 3)):
    """The last image has no box."""
    rows = np.zeros((count, 8))
    rows[:, 0], rows[:, 1] = rng.integers(0, N - 1, count), rng.choice(classes, count)
    rows[:, 3:7], rows[:, 7] = random_boxes(rng, count, 0.3), rng.random(count) < 0.3
    return rows[None, None]


def inputs(seed=0, classes=4, sets=1, bottoms=4, labels=(1, 2, 3)):
    rng = np.random.default_rng(seed)
    priors = np.stack([random_boxes(rng, K), np.tile([0.1, 0.1, 0.2, 0.2], (K, 1))])
    arrays = {
        "loc": rng.normal(0, 0.3, (N, K * sets * 4)),
        "conf": rng.normal(0, 1, (N, K * classes)),
        "priors": priors.reshape(1, 2, -1),
        "label": random_labels(rng, 9, labels),
        "objectness": rng.random((N, K * 2)),
        "moves": rng.normal(0, 0.5, (N, K * 4)),
    }
    return {name: values.astype(np.float32) for name, values in list(arrays.items())[:bottoms]}


def iou(a, b):
    shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
    return shared and shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)


def decoded(s, t, p, v):
    t, size = t if s.encode_variance_in_target else t * v, p[:, 2:] - p[:, :2]
    if s.code_type == pb.PriorBoxParameter.CENTER_SIZE:
        centre, half = (p[:, 2:] + p[:, :2]) / 2 + t[:, :2] * size, np.exp(t[:, 2:]) * size / 2
        return np.hstack([centre - half, centre + half])
    return p + t * (1 if s.code_type == pb.PriorBoxParameter.CORNER else np.tile(size, 2))


def encoded(s, g, p):
    size = p[2:] - p[:2]
    if s.code_type == pb.PriorBoxParameter.CENTER_SIZE:
        return np.r_[(g[2:] + g[:2] - p[2:] - p[:2]) / 2 / size, np.log((g[2:] - g[:2]) / size)]
    return (g - p) / (1 if s.code_type == pb.PriorBoxParameter.CORNER else np.tile(size, 2))


def paired(s, boxes, truth):
    """{candidate: truth row}, the candidates set aside, and the table of IoUs."""
    aside = ((boxes < 0) | (boxes > 1)).any(axis=1) & s.ignore_cross_boundary_bbox
    table = np.array([[iou(box, row[3:7]) for row in truth] for box in boxes]) * ~aside[:, None]
    left, pairs = table.copy(), {}
    while left.max() > 1e-6:
        k, g = np.unravel_index(left.argmax(), left.shape)
        pairs[k], left[k], left[:, g] = truth[g], 0, 0
    for k in range(K) if s.match_type == S.PER_PREDICTION else ():
        if table[k].max() >= s.overlap_threshold:
            pairs.setdefault(k, truth[table[k].argmax()])
    return pairs, aside, table


class Plain:
    """The two costs in NumPy."""

    array = staticmethod(np.asarray)

    @staticmethod
    def location(s, d):
        smooth = (abs(d) >= 1) & (s.loc_loss_type == S.SMOOTH_L1)
        return np.where(smooth, abs(d) - 0.5, d * d / 2).sum()

    @staticmethod
    def classes(s, x, targets):
        if s.conf_loss_type == S.SOFTMAX:
            return np.log(np.exp(x).sum()) - x[max(targets)]
        return np.log1p(np.exp(x)).sum() - x[targets].sum()


def mined(s, costs, pool, count, boxes):
    pool = sorted(pool, key=lambda k: -costs[k])
    if not s.HasField("nms_param"):
        return pool[:count]
    kept = []
    for k in pool[: s.nms_param.top_k if s.nms_param.HasField("top_k") else None]:
        if all(iou(boxes[k], boxes[other]) <= s.nms_param.nms_threshold for other in kept):
            kept.append(k)
    return kept[:count]


def plain_loss(text, loc, conf, priors, label, objectness=None, moves=None, using=None):
    """`using` is the two costs, and the offsets and logits, in another library."""
    s = text_format.Parse(text, S())
    costs, their_loc, their_conf = using or (Plain, loc, conf)
    loc, their_loc = loc.reshape(N, K, -1, 4), their_loc.reshape(N, K, -1, 4)
    conf, their_conf = conf.reshape(N, K, -1), their_conf.reshape(N, K, -1)
    (given, v), total, count = priors.reshape(2, K, 4), 0, 0
    for n in range(N):
        p = given if moves is None else decoded(s, moves[n].reshape(K, 4), given, v)
        truth = [row for row in label[0, 0] if row[0] == n and (s.use_difficult_gt or not row[7])]
        alone = not (s.share_location or s.use_prior_for_matching)
        groups = {c: [row for row in truth if row[1] == c] for c in range(s.num_classes)}
        matches, targets = [], {k: [] for k in range(K)}
        for c, rows in groups.items() if alone else [(0, truth)]:
            boxes = p if s.use_prior_for_matching else decoded(s, loc[n, :, c], p, v)
            pairs, aside, table = paired(s, boxes, rows) if rows else ({}, None, None)
            for k, row in pairs.items():
                own = min(int(row[1]), s.num_classes - 1)
                inside = ((boxes[k] >= 0) & (boxes[k] <= 1)) | (not s.bp_inside)
                factor = inside / (v[k] if s.encode_variance_in_target else 1)
                goal = inside * encoded(s, row[3:7], p[k]) / v[k]
                matches.append((k, 0 if s.share_location else own, factor, goal))
                targets[k].append(own)
        targets = {k: found or [s.background_label_id] for k, found in targets.items()}
        rows = range(K) if s.mining_type == S.NONE else []
        if s.mining_type != S.NONE and truth:
            rank = [Plain.classes(s, conf[n, k], targets[k]) for k in range(K)]
            pool = range(K)
            if objectness is not None:
                pool = [k for k in pool if objectness[n, 2 * k + 1] >= s.objectness_score]
            boxes = p if s.use_prior_for_nms else decoded(s, loc[n, :, 0], p, v)
            if s.mining_type == S.MAX_NEGATIVE:
                pool = [k for k in pool if not (k in pairs or aside[k])]
                pool = [k for k in pool if table[k].max() < s.neg_overlap]
                rows = [*pairs, *mined(s, rank, pool, int(s.neg_pos_ratio * len(pairs)), boxes)]
            else:
                for k, c, factor, goal in matches:
                    rank[k] += Plain.location(s, loc[n, k, c] * factor - goal)
                rows = [k for k in mined(s, rank, pool, s.sample_size, boxes) if not aside[k]]
                matches = [match for match in matches if match[0] in rows]
        for k, c, factor, goal in matches:
            d = their_loc[n, k, c] * costs.array(factor) - costs.array(goal)
            total = total + s.loc_weight * costs.location(s, d)
        total = total + sum(costs.classes(s, their_conf[n, k], targets[k]) for k in rows)
        count += len(matches)
    assert count > 3
    return total / count


UNSHARED = "share_location: false mining_type: NONE code_type: CENTER_SIZE"
FEW = "neg_pos_ratio: 0.7"
SETTINGS = {
    "defaults": ("", {}),
    "logistic": (f"conf_loss_type: LOGISTIC code_type: CENTER_SIZE loc_weight: 2 {FEW}", {}),
    "bipartite": ("match_type: BIPARTITE loc_loss_type: L2 code_type: CORNER_SIZE", {}),
    "variance": ("encode_variance_in_target: true use_difficult_gt: false", {}),
    "inside": ("use_prior_for_matching: false bp_inside: true code_type: CORNER_SIZE", {}),
    "hard": ("mining_type: HARD_EXAMPLE sample_size: 25 ignore_cross_boundary_bbox: true", {}),
    "thinned": ("nms_param { nms_threshold: 0.4 } neg_overlap: 0.4", {}),
    "thinned-priors": ("nms_param { top_k: 12 } use_prior_for_nms: true", {}),
    "logistic-all": ("conf_loss_type: LOGISTIC mining_type: NONE", {}),
    "background": ("conf_loss_type: LOGISTIC background_label_id: 2", {"labels": (0, 1, 3)}),
    "agnostic": (f"map_object_to_agnostic: true {FEW}", {"classes": 2}),
    "unshared": (UNSHARED, {"sets": 4}),
    "by-class": (f"{UNSHARED} use_prior_for_matching: false overlap_threshold: 0.3", {"sets": 4}),
    "by-class-logistic": (
        f"{UNSHARED} use_prior_for_matching: false overlap_threshold: 0.3 conf_loss_type: LOGISTIC",
        {"sets": 4},
    ),
    "first-stage": ("objectness_score: 0.01", {"classes": 2}),
    "filtered": ("objectness_score: 0.6", {"bottoms": 5}),
    "second-stage": ("objectness_score: 0.6 code_type: CENTER_SIZE", {"bottoms": 6}),
    "second-stage-hard": ("mining_type: HARD_EXAMPLE objectness_score: 0.3", {"bottoms": 6}),
}


def case(name, text, options):
    text = f"num_classes: {options.get('classes', 4)} {text}"
    layer = f'type: "MultiBoxLoss" multibox_loss_param {{ {text} }}'
    return Case(name, layer, inputs(len(name), **options), expected=partial(plain_loss, text))


CASES = [case(name, *rest) for name, rest in SETTINGS.items()]
test_layer = layer_tests(CASES)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
def test_against_pytorch(case):
    torch = pytest.importorskip("torch")
    functional = torch.nn.functional

    class Costs:
        array = torch.as_tensor

        def location(s, d):
            loss = functional.huber_loss if s.loc_loss_type == S.SMOOTH_L1 else functional.mse_loss
            return loss(d, 0 * d.detach(), reduction="sum") / (1 + (s.loc_loss_type == S.L2))

        def classes(s, x, targets):
            if s.conf_loss_type == S.SOFTMAX:
                return functional.cross_entropy(x, torch.tensor(max(targets)))
            hot = torch.as_tensor(np.isin(range(len(x)), targets) * 1.0)
            return functional.binary_cross_entropy_with_logits(x, hot, reduction="sum")

    arrays = [array.astype(np.float64) for array in case.arrays.values()]
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays[:2]]
    loss = case.expected(*arrays, using=(Costs, *leaves))
    loss.backward()
    net = minicaffe.Net(case.text(case.layer))
    assert net.forward(**case.arrays)["y"] == pytest.approx(loss.item(), rel=1e-5)
    net.backward()
    for name, leaf in zip(("loc", "conf"), leaves, strict=True):
        np.testing.assert_allclose(net.blobs[name].diff, leaf.grad, rtol=1e-4, atol=1e-6)


def run(settings="num_classes: 4", more="", **changed):
    layer = f'type: "MultiBoxLoss" multibox_loss_param {{ {settings} }} {more}'
    case = Case("", layer, {**inputs(), **changed})
    net = minicaffe.Net(case.text(layer))
    net.forward(**case.arrays)
    return net


def test_ties_go_to_the_first_prior_and_the_first_box():
    priors, label = inputs()["priors"], inputs()["label"][:, :, :2]
    priors[0, 0] = np.tile([0.1, 0.1, 0.5, 0.5], K)
    label[0, 0] = [0, 3, 0, 0.1, 0.1, 0.4, 0.4, 0], [0, 1, 0, 0.1, 0.1, 0.4, 0.4, 0]
    net = run("num_classes: 4 match_type: BIPARTITE", priors=priors, label=label)
    net.backward()
    assert np.argwhere(net.blobs["conf"].diff.reshape(N, K, 4) < 0).tolist() == [
        [0, 0, 3],
        [0, 1, 1],
    ]


def test_divisors_and_fractions():
    [(total, matches)] = run().layers[-1].top_fractions()
    for mode, count in {"VALID": matches, "FULL": N * K, "BATCH_SIZE": N, "NONE": None}.items():
        net = run(more=f"loss_param {{ normalization: {mode} }}")
        assert net.layers[-1].top_fractions() == [(total, count)]
        assert net.blobs["y"].data == pytest.approx(total / (count or 1))


def test_propagate_down_drops_a_term():
    flags = "propagate_down: {} propagate_down: {}" + " propagate_down: false" * 2
    location, classes = (run(more=flags.format(*pair)) for pair in [(1, 0), (0, 1)])
    assert classes.blobs["y"].data == run("num_classes: 4 loc_weight: 0").blobs["y"].data
    both = location.blobs["y"].data + classes.blobs["y"].data
    assert both == pytest.approx(run().blobs["y"].data)


def test_a_pass_leaves_no_matches_behind():
    net, other = run(), inputs(1)
    assert net.forward(**other)["y"] == run(**other).blobs["y"].data


def edited(name, index, value):
    array = inputs()[name]
    array.flat[index] = value
    return {name: array}


@pytest.mark.parametrize(
    ("settings", "changed", "message"),
    [
        ("", {}, "needs num_classes"),
        ("num_classes: 5", {}, "5 logits"),
        ("num_classes: 4 background_label_id: 4", {}, "below num_classes"),
        ("num_classes: 4 do_neg_mining: false", {}, "disagrees"),
        ("num_classes: 4 share_location: false", {}, "mining_type: NONE"),
        ("num_classes: 4 neg_pos_ratio: -1", {}, "from 0 up"),
        ("num_classes: 4 mining_type: HARD_EXAMPLE sample_size: 0", {}, "1 or more"),
        ("num_classes: 4 map_object_to_agnostic: true", {}, "num_classes: 2"),
        ("num_classes: 4 } loss_param { ignore_label: 1", {}, "ignore_label does not apply"),
        ("num_classes: 2", inputs(classes=2), "classes are 0..1"),
        ("num_classes: 4", {"label": np.zeros((N, 1, 8, 5))}, "rows of 8"),
        ("num_classes: 4", {"priors": np.zeros((1, 1, 4 * K))}, "must be priors"),
        ("num_classes: 4", {"objectness": np.zeros((N, K))}, "2 probabilities"),
        ("num_classes: 4", edited("label", 8, N), "row 1 .* images 0..2"),
        ("num_classes: 4", edited("label", 1, 0), "0 is the background"),
        ("num_classes: 4", edited("label", 1, -1), "classes are 0..3"),
        ("num_classes: 4", edited("label", 4, np.nan), "labels are not finite"),
        ("num_classes: 4", edited("priors", -1, 0), "variance of 0"),
        ("num_classes: 4", edited("loc", -1, np.inf), "not finite"),
        ("num_classes: 4", edited("conf", -1, -np.inf), "not finite"),
        ("num_classes: 4 conf_loss_type: LOGISTIC", edited("conf", -1, np.nan), "not finite"),
    ],
)
def test_refusal(settings, changed, message):
    with pytest.raises(MinicaffeError, match=message):
        run(settings, **changed)


TWO_STAGES = f"""
layer {{ name: "in" type: "Input" top: "x" top: "priors" top: "label" input_param {{
  shape {{ dim: {N} dim: 5 }} shape {{ dim: 1 dim: 2 dim: {4 * K} }}
  shape {{ dim: 1 dim: 1 dim: 1 dim: 8 }} }} }}
layer {{ name: "objects" type: "Sigmoid" bottom: "first_conf" top: "objects" }}
layer {{ name: "first" type: "MultiBoxLoss" top: "first"
  bottom: ["first_loc", "first_conf", "priors", "label"]
  multibox_loss_param {{ num_classes: 2 objectness_score: 0.01 }} }}
layer {{ name: "second" type: "MultiBoxLoss" top: "second"
  bottom: ["loc", "conf", "priors", "label", "objects", "first_loc"]
  multibox_loss_param {{ num_classes: 4 }} }}
""".replace(
    'layer { name: "objects"',
    "".join(
        f'layer {{ name: "{name}" type: "InnerProduct" bottom: "x" top: "{name}" '
        f'inner_product_param {{ num_output: {size * K} weight_filler {{ type: "xavier" }} }} }}\n'
        for name, size in {"first_loc": 4, "first_conf": 2, "loc": 4, "conf": 4}.items()
    )
    + 'layer { name: "objects"',
)


def feed(net, rng, boxes):
    net.blobs["x"].data, net.blobs["priors"].data = rng.normal(size=(N, 5)), inputs()["priors"]
    net.blobs["label"].bind(random_labels(rng, boxes))


def test_new_label_shapes_make_no_new_program(tmp_path, monkeypatch):
    """The labels pass through a Split, which lies among the traced layers."""
    (tmp_path / "net.prototxt").write_text(TWO_STAGES)
    (tmp_path / "solver.prototxt").write_text(
        f'net: "{(tmp_path / "net.prototxt").as_posix()}" base_lr: 0.01 lr_policy: "fixed"'
    )
    solver, rng, made = (
        minicaffe.get_solver(tmp_path / "solver.prototxt"),
        np.random.default_rng(0),
        [],
    )
    original = Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *args: (made.append(1), original(*args))[1])

    def train(counts):
        made.clear()
        for boxes in counts:
            feed(solver.net, rng, boxes)
            solver.step(1)
        gc.collect()
        return len(made), tracemalloc.get_traced_memory()[0]

    assert train([1, 2, 3])[0] > 0
    tracemalloc.start()
    try:
        before, after = train([*range(4, 14), 60]), train([*range(14, 60), 60])
    finally:
        tracemalloc.stop()
    assert before[0] == after[0] == 0
    assert after[1] - before[1] < 30_000


def test_new_label_shapes_give_the_numbers_of_a_plain_net():
    nets = [minicaffe.Net(TWO_STAGES, minicaffe.TRAIN, fused=fused) for fused in (True, False)]
    nets[1].share_with(nets[0])
    for boxes in (3, 7, 2, 20, 20, 1):
        for net in nets:
            feed(net, np.random.default_rng(boxes), boxes)
            net.forward()
            net.backward()
        for name, blob in nets[0].blobs.items():
            np.testing.assert_allclose(blob.data, nets[1].blobs[name].data, 1e-5, 1e-6)
            np.testing.assert_allclose(blob.diff, nets[1].blobs[name].diff, 1e-5, 1e-6)
