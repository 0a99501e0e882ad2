"""An approximate Gaussian filter in many dimensions, at a cost linear in the pixels.

This is the permutohedral lattice of Adams, Baek and Davis (2010). D features are mapped onto the
plane of D + 1 coordinates that sum to 0, which the lattice tiles with simplices. A pixel's values
are spread over its simplex's corners, blurred along each direction of the lattice, and read back.
"""

import numpy as np

from minicaffe.errors import DataError

_REACH = 2**20  # Beyond this, float32 cannot place a point within its simplex.
_LANES = 8  # A vertex's channels are padded to whole vectors.


def _on_plane(features: np.ndarray) -> np.ndarray:
    """(D, P) features as (P, D + 1) points, scaled so that the blur has a width of 1."""
    size = len(features) + 1
    points = np.zeros((size, features.shape[1]), np.float32)
    spread = float(np.float32(size * (2 / 3) ** 0.5))
    for axis in range(size - 1, 0, -1):
        step = features[axis - 1] * np.float32(spread / (axis * (axis + 1)) ** 0.5)
        points[:axis] += step
        points[axis] -= np.float32(axis) * step
    return np.ascontiguousarray(points.T)


class Lattice:
    """y[:, i] = Σ k(i, j)·x[:, j] / Σ k(i, j), where k(i, j) ≈ exp(−|f_i − f_j|²/2).

    `features` f is float32 (D, P). The arrays that it filters are (C, P), of type `dtype`.
    """

    def __init__(self, features: np.ndarray, dtype: np.dtype) -> None:
        from minicaffe.layers.vision import lattice_kernels as kernels

        if not np.abs(features).max() < _REACH:
            raise DataError(
                f"a pixel's position or colour, divided by its theta, is over {_REACH:,} or is "
                "not finite; check the image and the thetas"
            )
        self.pixels = features.shape[1]
        points = _on_plane(features)
        corners, ranks = np.empty((2, *points.shape), np.int32)
        self._vertices = np.empty(points.shape, np.uint32)
        self._weights = np.empty(points.shape, dtype)
        kernels.locate(points, corners, ranks, self._weights)
        self._neighbours = kernels.connect(corners, ranks, self._vertices)
        totals = np.ones((1, self.pixels), dtype)
        self._run(totals, totals, self._weights, self._neighbours, self._weights)
        self._shares = self._weights / totals.T

    def filter(self, x: np.ndarray, y: np.ndarray) -> None:
        self._run(x, y, self._weights, self._neighbours, self._shares)

    def filter_grad(self, dy: np.ndarray, dx: np.ndarray) -> None:
        """The transpose. Only vertices near a pixel exist, so the order of the blurs matters."""
        self._run(dy, dx, self._shares, self._neighbours[::-1], self._weights)

    def _run(
        self, x: np.ndarray, y: np.ndarray, into: np.ndarray, route: np.ndarray, back: np.ndarray
    ) -> None:
        from minicaffe.layers.vision import lattice_kernels as kernels

        values, spare = np.zeros((2, route.shape[1], -(-len(x) // _LANES) * _LANES), x.dtype)
        kernels.splat(x, self._vertices, into, values)
        for neighbours in route:
            kernels.blur(values, neighbours, spare)
            values, spare = spare, values
        kernels.sample(values, self._vertices, back, y)
