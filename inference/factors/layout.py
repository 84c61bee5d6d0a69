"""One side's observations, padded into the few rectangular shapes that a sweep needs."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

#: Observations that are gathered and multiplied at once, and lines that are solved at once.
_GROUP, SOLVED_TOGETHER = 4096, 64


class Entries(NamedTuple):
    partners: Any  # the other side's lines; its number of lines marks padding
    values: Any


class Side(NamedTuple):
    """Lines with fewer observations than unknowns are cheaper to solve in terms of the observations."""

    short: tuple[tuple[Any, Entries], ...]  # each group's lines, and entries of shape (observation, line)
    long: Any  # the other lines, padded with repeats: (chunk, line)
    segments: Entries  # their observations, cut into equal pieces: (group, segment, observation)
    owners: Any  # (group, segment): each piece's position in `long`
    order: Any  # each line's position among all the results


def lay_out(matrix: sparse.csr_array, n_unknowns: int, mean: float, scale: float) -> Side:
    sizes, short, left = np.diff(matrix.indptr), [], np.ones(matrix.shape[0], bool)

    def entries(starts: np.ndarray, lengths: np.ndarray, width: int) -> Entries:
        own = Entries(np.empty((len(starts), width), np.int32), np.empty((len(starts), width), np.float32))
        for low in range(0, len(starts), step := 2**22 // width):
            piece = slice(low, low + step)
            used, places = np.arange(width) < lengths[piece, None], starts[piece, None] + np.arange(width)
            own.partners[piece] = np.where(used, matrix.indices.take(places, mode="clip"), matrix.shape[1])
            own.values[piece] = used * (matrix.data.take(places, mode="clip") - mean) / scale
        return own

    for width in (2, 6, 16):
        lines = np.flatnonzero(left & (sizes <= width))
        if 1.8 * width <= n_unknowns and 256 <= len(lines) <= 2**25 // (width * n_unknowns):
            short.append((lines, Entries(*(part.T for part in entries(matrix.indptr[lines], sizes[lines], width)))))
            left[lines] = False
    long = np.flatnonzero(left)
    # Longer pieces multiply faster, but waste more on each line's last.
    width = int(
        np.clip(2 ** np.round(np.log2(np.sqrt(2 * n_unknowns * sizes[long].sum() / max(len(long), 1)) + 1)), 4, 256)
    )
    owners = np.repeat(np.arange(len(long)), n_pieces := -(-sizes[long] // width))
    starts = matrix.indptr[long][owners] + width * (np.arange(len(owners)) - (np.cumsum(n_pieces) - n_pieces)[owners])
    lengths, group = matrix.indptr[long + 1][owners] - starts, min(_GROUP // width, max(len(owners), 1))
    owners, starts, lengths = (np.pad(part, (0, -len(part) % group)) for part in (owners, starts, lengths))
    segments = Entries(*(part.reshape(-1, group, width) for part in entries(starts, lengths, width)))
    order = np.argsort(np.concatenate([*(lines for lines, _ in short), long]))
    chunk = min(SOLVED_TOGETHER, max(len(long), 1))
    return Side(
        tuple(short),
        np.pad(long, (0, -len(long) % chunk)).reshape(-1, chunk),
        segments,
        owners.reshape(-1, group),
        order,
    )
