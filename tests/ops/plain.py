"""The obvious version of each windowed operation, in float64. These judge the kernels."""

import numpy as np


def windows(size, result, window):
    """For each tap: its index, the outputs that it reaches, and the inputs that they read."""
    for tap in np.ndindex(*window.kernel):
        outputs, inputs = [], []
        for axis, t in enumerate(tap):
            o = np.arange(result[axis])
            i = o * window.stride[axis] - window.pad[axis] + t * window.dilation[axis]
            inside = (i >= 0) & (i < size[axis])
            outputs.append(o[inside])
            inputs.append(i[inside])
        yield (..., *tap), (..., *np.ix_(*outputs)), (..., *np.ix_(*inputs))


def convolution(x, w, dy, window):
    """y, dx and dw."""
    groups = x.shape[1] // w.shape[1]
    xs, dys = (a.astype(float).reshape(len(a), groups, -1, *a.shape[2:]) for a in (x, dy))
    ws = w.astype(float).reshape(groups, -1, *w.shape[1:])
    y, dx, dw = np.zeros_like(dys), np.zeros_like(xs), np.zeros_like(ws)
    for tap, outputs, inputs in windows(x.shape[2:], dy.shape[2:], window):
        patch, back = (a.reshape(*a.shape[:3], -1) for a in (xs[inputs], dys[outputs]))
        y[outputs] += (ws[tap] @ patch).reshape(y[outputs].shape)
        dx[inputs] += (ws[tap].swapaxes(1, 2) @ back).reshape(dx[inputs].shape)
        dw[tap] = (back @ patch.swapaxes(2, 3)).sum(0)
    return y.reshape(dy.shape), dx.reshape(x.shape), dw.reshape(w.shape)


def max_pool(x, result, window):
    y = np.full((*x.shape[:2], *result), -np.inf)
    index = np.full(y.shape, -1)
    positions = np.arange(x[0, 0].size).reshape(x.shape[2:])
    for _, outputs, inputs in windows(x.shape[2:], result, window):
        better = x[inputs] > y[outputs]
        index[outputs] = np.where(better, positions[inputs], index[outputs])
        y[outputs] = np.where(better, x[inputs], y[outputs])
    return np.where(index < 0, 0, y), index


def sum_pool(x, scale, dy, window):
    """y and dx."""
    y, dx = np.zeros(dy.shape), np.zeros(x.shape)
    for _, outputs, inputs in windows(x.shape[2:], dy.shape[2:], window):
        y[outputs] += x[inputs]
        dx[inputs] += (dy * scale)[outputs]
    return y * scale, dx


def _nearby(x, size):
    """Each channel's sum with its neighbours."""
    reach = size // 2
    return np.stack([x[:, max(c - reach, 0) : c + reach + 1].sum(1) for c in range(x.shape[1])], 1)


def lrn(x, size, alpha, beta, k):
    return x * (k + alpha * _nearby(x * x, size)) ** -beta


def lrn_grad(x, y, dy, size, alpha, beta, k):
    """dx, and the size of its terms."""
    base = k + alpha * _nearby(x * x, size)
    own, factor, others = dy * base**-beta, 2 * alpha * beta * x, dy * y / base
    dx = own - factor * _nearby(others, size)
    return dx, abs(own) + abs(factor) * _nearby(abs(others), size)
