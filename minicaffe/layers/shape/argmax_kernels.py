"""The k largest values along an axis."""

import heapq

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def rank(x: np.ndarray, indices: np.ndarray, values: np.ndarray) -> None:
    """Rank x (A, N, C) along N into `indices` and `values` (A, K, C), best first, for K <= N.

    A heap holds the best K so far, and most values need only one comparison with the worst of
    them. The scan runs from the end, so that a tie stays with the higher index.
    """
    size, count = x.shape[1], indices.shape[1]
    heap = [(x.dtype.type(0), 0) for _ in range(0)]
    for a in range(x.shape[0]):
        for c in range(x.shape[2]):
            for n in range(size - 1, size - 1 - count, -1):
                heapq.heappush(heap, (x[a, n, c], n))
            worst = heap[0][0]
            for n in range(size - 1 - count, -1, -1):
                if x[a, n, c] > worst:
                    heapq.heapreplace(heap, (x[a, n, c], n))
                    worst = heap[0][0]
            for k in range(count - 1, -1, -1):
                values[a, k, c], indices[a, k, c] = heapq.heappop(heap)
