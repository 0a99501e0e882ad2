"""MultiBoxLoss: the loss of SSD and of RefineDet."""

from collections.abc import Iterator
from math import isfinite, prod

import numpy as np

from minicaffe.errors import DataError, NumericError
from minicaffe.layers.base import Blobs, describe, require
from minicaffe.layers.detection.host_math import logistic, softmax
from minicaffe.layers.loss.base import Modes
from minicaffe.layers.loss.host_loss import Entries, HostLoss
from minicaffe.layers.loss.multibox_image import Image, Matches, Settings, decode
from minicaffe.layers.registry import register_layer
from minicaffe.ops.formula import Term, exp, identity, log, log1p, maximum
from minicaffe.schema import pb


# x - x is NaN where x is not finite.
def _softplus(x: Term) -> Term:
    return maximum(x, 0) + log1p(exp(-abs(x))) + (x - x)


def _exponential(x: Term, peak: Term) -> Term:
    return exp(x - peak) + (x - x)


def _log_total(total: Term, peak: Term) -> Term:
    return log(total) + peak


@register_layer("MultiBoxLoss")
class MultiBoxLoss(HostLoss):
    """(`loc_weight`·Σ location costs of the matches + Σ class costs of the matches and the mined
    negatives) / Z. Z follows `loss_param`, and is by default the number of matches.

    The bottoms are offsets (N, K, L, 4), logits (N, K, num_classes), K priors as PriorBox makes
    them, and rows (image, class, instance, x1, y1, x2, y2, difficult), of which those with image
    -1 are skipped. L is 1 with `share_location`, and else num_classes.

    Each truth box is paired with the free prior of greatest IoU. PER_PREDICTION adds every other
    prior whose IoU reaches `overlap_threshold`. The location cost is L2 or SMOOTH_L1 of the offsets
    less those from which DetectionOutput would decode the truth, and the class cost is SOFTMAX or
    LOGISTIC cross-entropy. In each image that has truth, MAX_NEGATIVE mines the `neg_pos_ratio`
    costliest negatives for each match, among the priors with no IoU of `neg_overlap`, and
    HARD_EXAMPLE keeps only the `sample_size` costliest priors. NONE takes every prior. An
    `nms_param` first thins the ranked priors by suppression, on which its `eta` has no effect. The
    gradient holds matching and mining fixed. `propagate_down: false` drops a term altogether.

    RefineDet adds its first stage's probabilities (N, K, 2) and offsets (N, K, 4). Mining passes
    over priors whose second probability is below `objectness_score`, and the offsets move the
    priors. With either bottom or that setting, a loss of two classes takes any object as class 1.
    """

    bottom_count = (4, 6)
    no_gradient_bottoms = (2, 3, 4, 5)
    mixes_records = True
    param_blocks = ("multibox_loss_param", "loss_param")
    settings: pb.MultiBoxLossParameter

    def setup(self, bottom: Blobs, top: Blobs) -> None:
        settings, mines = self.settings, self.settings.mining_type != Settings.NONE
        classes, background = settings.num_classes, settings.background_label_id
        require(classes > 1, "multibox_loss_param needs num_classes, which counts the background")
        require(
            background < classes,
            f"background_label_id is {background}; it must be below num_classes, {classes}",
        )
        require(
            not settings.HasField("do_neg_mining") or settings.do_neg_mining == mines,
            "do_neg_mining disagrees with mining_type; remove it, and choose with mining_type",
        )
        require(
            settings.share_location or not (mines or len(bottom) == 6),
            "share_location: false needs mining_type: NONE, and no sixth bottom",
        )
        require(
            0 <= settings.neg_pos_ratio < 1e30,
            f"neg_pos_ratio is {settings.neg_pos_ratio:g}; it must be a number from 0 up",
        )
        require(
            settings.sample_size > 0 or settings.mining_type != Settings.HARD_EXAMPLE,
            f"sample_size is {settings.sample_size}; HARD_EXAMPLE needs 1 or more",
        )
        one_class = (classes, background) == (2, 0)
        require(
            one_class or not settings.map_object_to_agnostic,
            "map_object_to_agnostic needs num_classes: 2 and background_label_id: 0",
        )
        for field, _ in self.layer_param.loss_param.ListFields():
            require(
                field.name in ("normalization", "normalize"),
                f"{field.name} does not apply to boxes; remove it from loss_param",
            )
        two_stages = len(bottom) > 4 or settings.HasField("objectness_score")
        self.agnostic = settings.map_object_to_agnostic or (one_class and two_stages)
        self.terms = list(self.layer_param.propagate_down[:2]) or [True, True]
        self.base, self.peak = self.scratch_blob(), self.scratch_blob()

    def reshape(self, bottom: Blobs, top: Blobs) -> None:
        super().reshape(bottom, top)
        settings, (offsets, _, priors, labels) = self.settings, bottom[:4]
        require(
            priors.count and priors.shape[1:2] == (2,) and prod(priors.shape[2:]) % 4 == 0,
            f"the third bottom must be priors, 1x2x(4 for each box), and is {describe(priors)}",
        )
        require(
            labels.shape[-1:] == (8,),
            f"the fourth bottom must be rows of 8 values, as AnnotatedData gives them, and is "
            f"{describe(labels)}",
        )
        images, count, classes = offsets.shape[0], prod(priors.shape[2:]) // 4, settings.num_classes
        sets = 1 if settings.share_location else classes
        needs = {
            0: (4 * sets, "offsets"),
            1: (classes, "logits (num_classes)"),
            4: (2, "probabilities"),
            5: (4, "offsets"),
        }
        for index, (size, what) in needs.items():
            for blob in bottom[index : index + 1]:
                require(
                    (blob.shape[:1], blob.count) == ((images,), images * count * size),
                    f"expected {images} images with {size} {what} for each of the {count} priors "
                    f"in {describe(priors)}, and found {describe(blob)}. Each PriorBox must make "
                    "as many boxes a cell as its convolutions predict",
                )
        self.offsets_shape, self.logits_shape = (images, count, sets, 4), (images, count, classes)
        self.base.reshape(images, count, 1)
        self.peak.reshape(images, count, 1)
        self.normalize(Modes.VALID, images, images * count)

    def costs(self, bottom: Blobs) -> tuple[float, int]:
        weight = self.settings.loc_weight
        totals, matched = np.zeros(2), 0
        entries: tuple[list[Entries], list[Entries]] = [], []
        for n, image in enumerate(self._images(bottom)):
            matches, negatives = image.choose()
            rows, cost, gradient = self._classify(image, matches, negatives)
            totals += weight * matches.cost.sum(dtype=np.float64), cost
            matched += len(matches.prior)
            entries[0].append(((n, matches.prior, matches.offset_set), weight * matches.gradient))
            entries[1].append(((n, rows), gradient))
        if not isfinite(totals[0]):
            raise NumericError(
                "the location cost is not finite; check that the priors have a width and a "
                "height, or lower the learning rate"
            )
        shapes = self.offsets_shape, self.logits_shape
        self.gradients = {i: (shapes[i], entries[i]) for i in (0, 1) if self.terms[i]}
        return float(totals[self.terms].sum()), matched

    def _classify(
        self, image: Image, matches: Matches, negatives: np.ndarray
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """The priors in the class term, the sum of their costs, and its gradient."""
        # Where each class is matched alone, a prior may have several. SOFTMAX takes the highest.
        positives, row = np.unique(matches.prior, return_inverse=True)
        rows, is_softmax = np.concatenate([positives, negatives]), self._is_softmax
        logits, label = image.logits[rows], matches.label
        if is_softmax:
            label = np.zeros(len(positives), np.intp)
            np.maximum.at(label, row, matches.label)
            row = np.arange(len(positives))
        targets = np.zeros_like(logits)
        targets[row, label] = 1
        targets[len(positives) :, self.settings.background_label_id] = 1
        costs = image.capped(image.base[rows] - (targets * logits).sum(axis=1))
        gradient = (softmax if is_softmax else logistic)(logits) - targets
        return rows, float(costs.sum(dtype=np.float64)), gradient

    @property
    def _is_softmax(self) -> bool:
        return self.settings.conf_loss_type == Settings.SOFTMAX

    def _bases(self, bottom: Blobs) -> np.ndarray:
        """ln Σ exp(x) or Σ ln(1 + exp(x)) for each prior: the only work on all the logits."""
        x, base = bottom[1].value.reshape(self.logits_shape), self.base.value
        self.ops.fill(base)
        if self._is_softmax:
            peak = self.peak.value
            self.ops.fill(peak, -np.inf)
            self.ops.map(identity, x, peaks=peak)
            self.ops.map(_exponential, x, peak, sums=base)
            self.ops.map(_log_total, base, peak, out=base)
        else:
            self.ops.map(_softplus, x, sums=base)
        if not np.isfinite(self.base.read()).all():
            raise self.explain(bottom)
        return self.base.read()[..., 0]

    def _images(self, bottom: Blobs) -> Iterator[Image]:
        settings, (images, count, _) = self.settings, self.logits_shape
        offsets = self.finite(bottom, 0).reshape(self.offsets_shape)
        bases, logits = self._bases(bottom), bottom[1].read().reshape(self.logits_shape)
        priors, variances = self.finite(bottom, 2)[0].reshape(2, count, 4)
        if variances.min() <= 0:
            raise DataError(
                f"{describe(bottom[2])} has a variance of {variances.min():g}; "
                "give PriorBox variances above 0"
            )
        priors = np.asfortranarray(priors)  # as matching reads them
        owners, labels, boxes = self._truth(bottom)
        minable = np.ones((images, count), bool)
        if len(bottom) > 4:
            objectness = self.finite(bottom, 4).reshape(images, count, 2)[..., 1]
            minable = objectness >= settings.objectness_score
        moves = self.finite(bottom, 5).reshape(images, count, 4) if len(bottom) > 5 else None
        for n in range(images):
            own = priors if moves is None else decode(settings, moves[n], priors, variances)
            predictions = offsets[n], logits[n], bases[n]
            truth = labels[owners == n], boxes[owners == n]
            yield Image(settings, *predictions, own, variances, minable[n], *truth)

    def _truth(self, bottom: Blobs) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The image, the class and the corners of each truth box that counts."""
        settings, images = self.settings, self.logits_shape[0]
        rows = self.finite(bottom, 3).reshape(-1, 8)
        owners, labels = rows[:, 0], rows[:, 1]
        used, background = owners != -1, settings.background_label_id
        if self.agnostic:
            labels = np.minimum(labels, 1)
        faults = {
            f"the batch has the images 0..{images - 1}": ~np.isin(owners, np.arange(images)),
            f"{background} is the background; number the objects' classes otherwise, or change "
            "background_label_id": labels == background,
            f"the classes are 0..{settings.num_classes - 1}; check the label map and num_classes, "
            "which counts the background": ~np.isin(labels, np.arange(settings.num_classes)),
        }
        for reason, marks in faults.items():
            for row in np.flatnonzero(marks & used)[:1]:
                raise DataError(
                    f"row {row} of {describe(bottom[3])} has image {rows[row, 0]:g} and class "
                    f"{rows[row, 1]:g}, but {reason}"
                )
        if not settings.use_difficult_gt:
            used &= rows[:, 7] == 0
        return owners[used], labels[used].astype(np.intp), rows[used, 3:7]
