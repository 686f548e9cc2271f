"""From a data set's files to checked annotations, in one type for every format.

dataset = open_dataset(job)                                                    # once, on the driver
files = read_image_files(dataset.root, dataset.entries[0])                     # one image's I/O
image, problems = AnnotationChecker(job, dataset.classes.names).check(files)   # and its checks

| Question                                    | Where                                         |
|---------------------------------------------|-----------------------------------------------|
| How is VOC, COCO, KITTI or YOLO written?    | formats/; nothing outside it knows a format   |
| Which images are there?                     | open.py, then splits.py and entries.py        |
| Which classes, with which numbers?          | classes.py; categories.py for numbered ones   |
| Which picture is this image's?              | picture_search.py                             |
| Is its annotation sound?                    | checks.py, then frame.py and boxes.py         |
| Are the boxes percentages?                  | percentages.py                                |
| How are folders listed, and files read?     | folders.py, filesystem.py, scan.py            |
| How is a picture decoded?                   | pictures.py                                   |
"""

from rpnprep.datasets.checks import AnnotationChecker
from rpnprep.datasets.image_files import ImageFiles, read_image_files
from rpnprep.datasets.open import locate_dataset, open_dataset
from rpnprep.datasets.types import AnnotatedImage, Dataset, Entry

__all__ = [
    "AnnotatedImage",
    "AnnotationChecker",
    "Dataset",
    "Entry",
    "ImageFiles",
    "locate_dataset",
    "open_dataset",
    "read_image_files",
]
