"""The usual way to choose anchors, to compare with: k-means on box sizes, with 1 - IoU as the distance."""

import numpy as np

from rpnprep.support.arrays import Array

RESTARTS = 8
MAX_STEPS = 300


def cluster_shapes(sides: Array, count: int, rng: np.random.Generator) -> Array:
    """(count, 2) widths and heights for (G, 2) boxes: the restart with the highest mean IoU."""
    tries = [_settle(sides, _spread_out(sides, count, rng)) for _ in range(RESTARTS)]
    return max(tries, key=lambda centers: centered_ious(centers, sides).max(axis=0).mean())


def centered_ious(centers: Array, sides: Array) -> Array:
    """(K, G) IoU of shapes that share a centre."""
    shared = np.minimum(centers[:, :1], sides[:, 0]) * np.minimum(centers[:, 1:], sides[:, 1])
    return shared / (centers[:, :1] * centers[:, 1:] + sides[:, 0] * sides[:, 1] - shared)


def _spread_out(sides: Array, count: int, rng: np.random.Generator) -> Array:
    """k-means++: each new centre is likelier the further it is from those before."""
    centers = np.empty((count, 2))
    distance = np.ones(len(sides))
    for place in range(count):
        weights = distance**2 + 1e-12  # there may be fewer distinct sizes than centres
        centers[place] = sides[rng.choice(len(sides), p=weights / weights.sum())]
        distance = np.minimum(distance, 1 - centered_ious(centers[place : place + 1], sides)[0])
    return centers


def _settle(sides: Array, centers: Array) -> Array:
    """Lloyd's steps until no box changes cluster. Medians give a higher mean IoU than means do."""
    member = np.full(len(sides), -1)
    for _ in range(MAX_STEPS):
        before = member
        member = centered_ious(centers, sides).argmax(axis=0)
        changed = before != member
        if not changed.any():
            break
        for cluster in np.intersect1d(np.union1d(before[changed], member[changed]), member):
            centers[cluster] = np.median(sides[member == cluster], axis=0)
    return centers
