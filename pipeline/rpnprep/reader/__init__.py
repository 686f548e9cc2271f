"""Read an output for training: `rpnprep.open(out)` gives a `Reader` of `Record`s."""

from rpnprep.reader.batch import Batch, collate
from rpnprep.reader.reader import Epoch, Reader
from rpnprep.reader.record import Record

__all__ = ["Batch", "Epoch", "Reader", "Record", "collate"]
