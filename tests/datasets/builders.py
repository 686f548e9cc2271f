"""Tiny data sets to write, and one call that reads a whole data set."""

import io
import json
from typing import NamedTuple

from PIL import Image

from rpnprep.config import make_job
from rpnprep.datasets import AnnotationChecker, Dataset, open_dataset, read_image_files

BOX = (11, 21, 40, 50)


class Result(NamedTuple):
    dataset: Dataset
    classes: tuple
    records: dict  # by image id; without the rejected
    problems: list

    @property
    def found(self):
        return [(problem.kind, problem.action) for problem in self.problems]

    @property
    def record(self):
        [record] = self.records.values()
        return record

    @property
    def pictures(self):
        return {image_id: record.file for image_id, record in self.records.items()}

    def objects(self, image_id):
        record = self.records[image_id]
        names = [("dontcare", *self.classes)[number] for number in record.classes]
        return list(zip(names, record.boxes, record.kinds, strict=True))


def read(root, format="voc", exif="auto", preset="tffrcnn", **data):
    data |= {"format": format, "root": root and str(root)}
    job = make_job({"data": data, "image.exif": exif, "preset": preset})
    dataset = open_dataset(job)
    classes = dataset.classes.names
    checker = AnnotationChecker(job, classes)
    results = [checker.check(read_image_files(dataset.root, entry)) for entry in dataset.entries]
    records = {record.image_id: record for record, _ in results if record}
    return Result(dataset, classes, records, [problem for _, problems in results for problem in problems])


def write(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def encode(image, format="PNG", orientation=None):
    options = {}
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x0112] = orientation
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def picture(size=(100, 80), format="JPEG", orientation=None):
    return encode(Image.new("RGB", size), format, orientation)


def pictures(*names):
    return dict.fromkeys(names, picture())


def bndbox(box=BOX):
    corners = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    return f"<bndbox>{''.join(f'<{tag}>{value}</{tag}>' for tag, value in corners)}</bndbox>"


def thing(name="cat", box=BOX, extra=""):
    return f"<object>\n<name>{name}</name>{extra}{bndbox(box)}</object>\n"


def xml(*children, size=(100, 80)):
    stated = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n" if size else ""
    return f"<annotation>\n{stated}{''.join(children)}</annotation>\n"


def read_xml(root, content, files=None, **settings):
    return read(write(root, {"Annotations/a.xml": content, **(files or {})}), **settings)


def coco(*annotations, images=None, categories=((1, "cat"),)):
    usual = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 30]}
    return json.dumps(
        {
            "images": [
                {"id": 1, "file_name": "a.jpg", "width": 100, "height": 80} | image
                for image in images or [{}]
            ],
            "annotations": [usual | annotation for annotation in annotations],
            "categories": [
                dict(zip(("id", "name", "supercategory"), each, strict=False)) for each in categories
            ],
        }
    )


def kitti(name="Car", box="10 20 40 50"):
    return f"{name} 0.00 0 -1.57 {box} 1.5 1.6 3.9 0.4 1.5 69.4 -1.56\n"
