"""Settings that say what to read."""

from typing import Literal

from rpnprep.config.section import Section

Format = Literal["voc", "coco", "kitti", "yolo"]


class Data(Section):
    format: Format = "voc"
    """How the annotations are stored."""
    root: str | None = None
    """The data set's folder. Without it, the job runs on the built-in sample."""
    split: str | None = None
    """A split, or several joined by `+`. Without it, the format's usual training split."""
    classes: tuple[str, ...] | None = None
    """The class names, in order. Without them, they come from the data set."""
    origin: Literal[0, 1] = 1
    """The number of the first pixel in VOC files."""
    trust_size: Literal["neither", "annotation", "picture"] = "neither"
    """Which size counts where the annotation and the picture disagree; `neither` rejects the image."""
    accept: tuple[str, ...] = ()
    """Known rejections that leave the exit status 0, each as `kind` or `kind:image_id`."""
