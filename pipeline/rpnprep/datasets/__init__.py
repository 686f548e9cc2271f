"""From a data set's files to checked annotations, in one type for every format.

dataset = open_dataset(job.data)                                  # open.py lists the images
classes = resolve_classes(dataset, job.data)                      # classes.py
files = read_image_files(dataset.root, dataset.entries[0])        # image_files.py does one image's I/O
image, problems = AnnotationChecker(job, classes).check(files)    # checks.py parses and checks it

`formats/` has what is particular to VOC, COCO, KITTI and YOLO.
"""

from rpnprep.datasets.checks import AnnotationChecker
from rpnprep.datasets.classes import resolve_classes
from rpnprep.datasets.image_files import ImageFiles, read_image_files
from rpnprep.datasets.open import open_dataset
from rpnprep.datasets.types import AnnotatedImage, Dataset, Entry

__all__ = [
    "AnnotatedImage",
    "AnnotationChecker",
    "Dataset",
    "Entry",
    "ImageFiles",
    "open_dataset",
    "read_image_files",
    "resolve_classes",
]
