"""Fetching PASCAL VOC 2007 and 2012 from the official server."""

import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rpnprep.errors import RpnprepError
from rpnprep.support.downloads import download

SERVER = "https://thor.robots.ox.ac.uk/pascal/VOC"


class Archive(NamedTuple):
    year: str  # the folder of VOCdevkit that it fills
    url: str
    checksum: str  # as ALGORITHM:DIGEST


# Addresses and checksums are those of torchvision.datasets.VOCDetection.
ARCHIVES = (
    Archive(
        "VOC2007", f"{SERVER}/voc2007/VOCtrainval_06-Nov-2007.tar", "md5:c52e279531787c972589f7e41ab4ae64"
    ),
    Archive("VOC2007", f"{SERVER}/voc2007/VOCtest_06-Nov-2007.tar", "md5:b6e924de25625d8de591ea690078ad9f"),
    Archive(
        "VOC2012", f"{SERVER}/voc2012/VOCtrainval_11-May-2012.tar", "md5:6cd6e144f989b92b3379bac3b3de84fd"
    ),
)


def download_voc(folder: Path, archives: Sequence[Archive] = ARCHIVES) -> Path:
    """Download, check and unpack the archives (2.9 GB), and return `folder`/VOCdevkit.

    A year's folder appears whole or not at all, and one that exists is left alone, edits included.
    Archives stay in `folder` until they are unpacked, so a second try fetches only what is missing.
    """
    devkit = folder / "VOCdevkit"
    for year in sorted({archive.year for archive in archives}):
        if not (devkit / year).exists():
            files = [_fetch(archive, folder) for archive in archives if archive.year == year]
            _unpack(files, devkit / year)
    return devkit


def _fetch(archive: Archive, folder: Path) -> Path:
    name = archive.url.rpartition("/")[2]
    try:
        return download(archive.url, archive.checksum, folder / name)
    except OSError as error:
        advice = f"A copy from elsewhere can be put at {folder / name}."
        raise RpnprepError(f"cannot download {archive.url}: {error}\n{advice}") from None


def _unpack(files: Sequence[Path], target: Path) -> None:
    try:
        with tempfile.TemporaryDirectory(dir=files[0].parent, prefix=".unpacking-") as scratch:
            for file in files:
                with tarfile.open(file) as tar:
                    tar.extractall(scratch, filter="data")  # refuses paths and links that lead outside
            target.parent.mkdir(exist_ok=True)
            Path(scratch, "VOCdevkit", target.name).rename(target)
        for file in files:
            file.unlink()
    except (OSError, tarfile.TarError) as error:
        raise RpnprepError(f"cannot unpack {' and '.join(file.name for file in files)}: {error}") from None
