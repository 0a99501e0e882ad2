"""Changes to a picture's pixels that move no box: `distort_param` and `noise_param`."""

from math import isfinite, nan

import numpy as np

from minicaffe.data.resizing import colour, grey
from minicaffe.errors import DataError, NetError
from minicaffe.schema import pb

_UNIMPLEMENTED = ("gauss_blur", "hist_eq", "clahe", "convert_to_hsv", "convert_to_lab")


def check_range(name: str, low: float, high: float, least: float, most: float) -> None:
    if not (isfinite(high) and least <= low <= high <= most):
        found = f"{low:g}" if low == high else f"{low:g} to {high:g}"
        limits = (
            f"from {least:g} to {most:g}" if isfinite(most) else f"finite and {least:g} or more"
        )
        order = "" if low == high else ", the lower first"
        raise NetError(f"{name} must be {limits}{order}, found {found}")


class Distortion:
    """Brightness, contrast, saturation, hue and the channels' order, each with its probability.
    With even odds, contrast comes after hue. A grey picture has only the first two."""

    def __init__(self, settings: pb.DistortionParameter) -> None:
        s = settings
        steps = {
            "brightness": (s.brightness_prob, -s.brightness_delta, s.brightness_delta),
            "contrast": (s.contrast_prob, s.contrast_lower, s.contrast_upper),
            "saturation": (s.saturation_prob, s.saturation_lower, s.saturation_upper),
            "hue": (s.hue_prob, -s.hue_delta, s.hue_delta),
            "random_order": (s.random_order_prob, 0, 0),
        }
        for name, (chance, low, high) in steps.items():
            check_range(f"{name}_prob", chance, chance, 0, 1)
            if chance and name in ("brightness", "hue"):
                check_range(f"{name}_delta", high, high, 0, np.inf)
            elif chance:
                check_range(f"{name}_lower and {name}_upper", low, high, 0, np.inf)
        self._chances, self._lows, self._highs = np.array(
            [step if step[0] else (0, 0, 0) for step in steps.values()]
        ).T

    def apply(self, image: np.ndarray, random: np.random.Generator) -> None:
        """Change contiguous bytes (H, W, C) in place."""
        from minicaffe.data.kernels.distort import distort

        if image.shape[2] not in (1, 3):
            raise DataError(
                f"distort_param needs 1 or 3 channels, found {image.shape[2]}; set force_color"
            )
        runs, drawn = random.random(5) < self._chances, random.random(5)
        drawn = np.where(runs, self._lows + drawn * (self._highs - self._lows), nan)
        brightness, contrast, saturation, hue, _ = drawn
        early, late = (contrast, nan) if random.random() < 0.5 else (nan, contrast)
        if runs.any():
            amounts = np.array([brightness, early, saturation, hue, late], np.float32)
            distort(image, amounts, random.permutation(3) if runs[4] else np.arange(3))


class Noise:
    """Every effect that is named applies, whatever `prob` says, as in the fork."""

    def __init__(self, settings: pb.NoiseParameter) -> None:
        self._settings, specks = settings, settings.saltpepper_param
        names = [name for name in _UNIMPLEMENTED if getattr(settings, name)]
        if names := names + ["jpeg"] * (settings.jpeg > 0):
            raise NetError(
                f"noise_param's {' and '.join(names)} is not implemented; remove it. There are "
                "decolorize, erode, posterize, inverse and saltpepper"
            )
        if settings.saltpepper:
            check_range("saltpepper_param's fraction", specks.fraction, specks.fraction, 0, 1)
            if not specks.value or not all(0 <= value <= 255 for value in specks.value):
                raise NetError("saltpepper_param needs a value from 0 to 255")

    def apply(self, image: np.ndarray, random: np.random.Generator) -> np.ndarray:
        settings, (height, width, channels) = self._settings, image.shape
        if settings.decolorize:
            image = grey(image)[..., None].repeat(channels, axis=2)
        if settings.erode:  # the least of a pixel and its four neighbours
            wide = np.pad(image, ((1, 1), (1, 1), (0, 0)), "edge")
            sides = [wide[:-2, 1:-1], wide[2:, 1:-1], wide[1:-1, :-2], wide[1:-1, 2:]]
            image = np.minimum.reduce([image, *sides])
        if settings.posterize:
            image = image // 64 * 64 + 32
        if settings.inverse:
            image = ~image
        if settings.saltpepper:
            specks, image = settings.saltpepper_param, image.copy()
            places = random.integers(height * width, size=int(specks.fraction * height * width))
            value = colour(np.floor(specks.value), channels, "saltpepper_param")
            image.reshape(-1, channels)[places] = value
        return image
