"""A view finds the elements that NumPy's would."""

import numpy as np
import pytest

from minicaffe.ops.storage import Storage
from minicaffe.ops.view import View


def draw_index(rng, shape):
    parts = []
    for size in shape[: rng.integers(len(shape) + 1)]:
        ends = rng.integers(-size - 1, size + 2, 2).tolist()
        choices = [slice(None), slice(*ends), slice(ends[0], None, 2)]
        choices += [int(rng.integers(-size, size))] if size else []
        parts += [choices[rng.integers(len(choices))], *[None] * (rng.random() < 0.2)]
    return (*parts, ...)


@pytest.mark.parametrize("seed", range(40))
def test_indexing_turning_and_reshaping(seed):
    rng, storage = np.random.default_rng(seed), Storage(np.float32, 120)
    array = storage.writable()[:]
    array[:] = np.arange(120)
    array, view = array.reshape(2, -1, 4, 5), View(storage, (120,)).reshape(2, -1, 4, 5)
    for _ in range(3):
        index = draw_index(rng, array.shape)
        array, view = array[index], view[index]
        if array.ndim > 1:
            array, view = (
                (array.T, view.T) if seed % 2 else (array.swapaxes(0, -1), view.swapaxes(0, -1))
            )
            np.testing.assert_equal([row.read() for row in view], list(array))
        assert view.is_contiguous == array.flags.c_contiguous or not array.size
        np.testing.assert_array_equal(view.read(), array, strict=True)
        np.testing.assert_array_equal(view.reshape((1, *view.shape)).read(), array[None])


def test_a_strided_view_is_not_reshaped_into_a_silent_copy():
    with pytest.raises(ValueError, match="strided"):
        View(Storage(np.float32, 6), (2, 3)).T.reshape(6)
