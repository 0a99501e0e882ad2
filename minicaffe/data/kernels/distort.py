"""Brightness, contrast, saturation and hue on 8-bit pixels, with OpenCV's HSV.

A row at a time is held as planes of whole numbers in float32, so that every loop vectorises.
"""

import numpy as np

from minicaffe.host import host_kernel

_F = np.float32


@host_kernel
def _to_byte(value: np.float32) -> np.float32:
    return min(max(np.rint(value), _F(0)), _F(255))


@host_kernel
def _linear(values: np.ndarray, gain: np.float32, shift: np.float32) -> None:
    for i in range(len(values)):
        values[i] = _to_byte(values[i] * gain + shift)


@host_kernel
def _divided(numerator: np.float32, full: int, divisor: np.float32) -> np.float32:
    """numerator · full / divisor, through a reciprocal that is rounded to 12 binary places."""
    reciprocal = np.rint(_F(full * 4096) / max(divisor, _F(1)))
    return np.floor((numerator * reciprocal + _F(2048)) * _F(1 / 4096))


@host_kernel
def _channel(start: int, sector: np.float32, value: np.float32, chroma: np.float32) -> np.float32:
    """A channel is a trapezium over the six sectors of hue, which each meets from its `start`."""
    k = sector + _F(start)
    k = k - _F(6) if k >= _F(6) else k
    return np.rint(value - chroma * min(max(min(k, _F(4) - k), _F(0)), _F(1)))


@host_kernel
def _through_hsv(planes: np.ndarray, gain: np.float32, turn: np.float32) -> None:
    """Multiply S, of 0 to 255, by `gain`, and add `turn`, of 0 to 179, to H."""
    blues, greens, reds = planes[0], planes[1], planes[2]
    for i in range(len(blues)):
        b, g, r = blues[i], greens[i], reds[i]
        value = max(b, g, r)
        spread = value - min(b, g, r)
        angle = b - r + _F(2) * spread if value == g else r - g + _F(4) * spread
        hue = _divided(g - b if value == r else angle, 30, spread) + turn
        hue = hue + _F(180) if hue < _F(0) else hue
        hue = hue - _F(180) if hue >= _F(180) else hue
        chroma = value * _to_byte(_divided(spread, 255, value) * gain) * _F(1 / 255)
        sector = hue * _F(1 / 30)
        blues[i] = _channel(1, sector, value, chroma)
        greens[i] = _channel(3, sector, value, chroma)
        reds[i] = _channel(5, sector, value, chroma)


@host_kernel
def distort(image: np.ndarray, amounts: np.ndarray, order: np.ndarray) -> None:
    """Change bytes (H, W, 3) or (H, W, 1) in place. Channel c ends as what was channel order[c].

    `amounts` are the brightness, a contrast, the saturation, the hue and another contrast, which
    apply in that order. NaN skips one.
    """
    height, width, channels = image.shape
    brightness, early, saturation, hue, late = amounts
    planes = np.empty((channels, width), np.float32)
    values, rows = planes.reshape(-1), image.reshape(height, -1)
    for y in range(height):
        row = rows[y]
        if channels == 3:
            for x in range(width):
                planes[0, x], planes[1, x], planes[2, x] = (
                    row[3 * x],
                    row[3 * x + 1],
                    row[3 * x + 2],
                )
        else:
            for x in range(width):
                values[x] = row[x]
        if not np.isnan(brightness):
            _linear(values, _F(1), brightness)
        if not np.isnan(early):
            _linear(values, early, _F(0))
        if channels == 3 and not np.isnan(saturation):
            _through_hsv(planes, saturation, _F(0))
        if channels == 3 and not np.isnan(hue):
            _through_hsv(planes, _F(1), _F(np.rint(hue) % 180))
        if not np.isnan(late):
            _linear(values, late, _F(0))
        if channels == 3:
            first, second, third = planes[order[0]], planes[order[1]], planes[order[2]]
            for x in range(width):
                row[3 * x] = np.int32(first[x])
                row[3 * x + 1] = np.int32(second[x])
                row[3 * x + 2] = np.int32(third[x])
        else:
            for x in range(width):
                row[x] = np.int32(values[x])
