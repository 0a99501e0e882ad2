"""Parsing a batch of Datum records."""

import numpy as np

from minicaffe.host import host_kernel


@host_kernel
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """A varint and the place after it, which is past `end` if the varint is cut short."""
    value = 0
    for shift in range(0, 70, 7):
        if at >= end:
            break
        value |= np.int64(data[at] & 127) << shift  # type: ignore[assignment]
        at += 1
        if data[at - 1] < 128:
            return value, at
    return 0, end + 1


@host_kernel
def unpack_datums(
    data: np.ndarray, sizes: np.ndarray, found: np.ndarray, floats: np.ndarray
) -> int:
    """Parse Datum messages of the given sizes that lie end to end in `data`.

    Row n of `found` (N, 10), all zeros, takes the number fields of message n in the columns of
    their field numbers. Columns 4 and 8 take the length and start of its bytes in `data`;
    6 and 9 those of its float_data, which are gathered in `floats`, as long as `data`.
    Returns the number of messages before the first damaged one.
    """
    end = filled = 0
    for n in range(len(sizes)):
        at, end = end, end + sizes[n]
        found[n, 9] = filled // 4
        groups = 0  # how many are open; a Datum has none, so what they hold is skipped
        while at < end:
            if data[at] == 6 << 3 | 5 and at + 5 <= end and not groups:  # a float: most frequent
                for i in range(4):
                    floats[filled + i] = data[at + 1 + i]
                at, filled = at + 5, filled + 4
                continue
            tag, at = _varint(data, at, end)
            number, kind = tag >> 3, tag & 7
            value = 8 if kind == 1 else 4
            if kind == 0 or kind == 2:
                value, at = _varint(data, at, end)
            length = 0 if kind in (0, 3, 4) else value
            groups += (kind == 3) - (kind == 4)
            if number < 1 or kind > 5 or groups < 0 or not 0 <= length <= end - at:
                return n
            if groups:
                pass
            elif kind == 0 and number in (1, 2, 3, 5, 7):
                found[n, number] = np.int32(value)
            elif kind == 2 and number == 4:
                found[n, 4], found[n, 8] = length, at
            elif number == 6 and kind in (2, 5):
                if length % 4:
                    return n
                for i in range(length):
                    floats[filled + i] = data[at + i]
                filled += length
            at += length
        if groups:
            return n
        found[n, 6] = filled // 4 - found[n, 9]
    return len(sizes)
