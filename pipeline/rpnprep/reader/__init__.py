"""Read an output for training: `rpnprep.open(out)` gives a `Reader` of `Record`s."""

from rpnprep.reader.reader import Epoch, Reader
from rpnprep.reader.record import Record, SparseAnchorTargets, SparseRoiTargets
from rpnprep.stages.dense import DenseAnchorTargets, DenseRoiTargets

__all__ = [
    "DenseAnchorTargets",
    "DenseRoiTargets",
    "Epoch",
    "Reader",
    "Record",
    "SparseAnchorTargets",
    "SparseRoiTargets",
]
