"""Every .cu file, with each precision of IoU that it is compiled for."""

from importlib import resources

FILES = sorted(f.name for f in resources.files("rpnprep.kernels.cuda").iterdir() if f.name.endswith(".cu"))
BUILDS = [(name, "float") for name in FILES] + [
    (name, "double") for name in ("anchors.cu", "boxes.cu", "rois.cu")
]
