"""Data set files in, one record type out.

dataset = open_dataset(job.data)                            # lists the images
classes = resolve_classes(dataset, job.data)
image = read_input(dataset.root, dataset.entries[0])        # all of one image's I/O
record, problems = Reading(job, classes).record(image)      # parses and checks; pure
"""

from rpnprep.datasets.classes import resolve_classes
from rpnprep.datasets.inputs import Input, read_input
from rpnprep.datasets.opening import open_dataset
from rpnprep.datasets.reading import Reading
from rpnprep.datasets.record import Dataset, Entry, Record

__all__ = ["Dataset", "Entry", "Input", "Reading", "Record", "open_dataset", "read_input", "resolve_classes"]
