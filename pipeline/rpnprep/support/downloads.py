"""Fetching one file from the web."""

import sys
from pathlib import Path


def download(url: str, checksum: str, target: Path) -> Path:
    """Make `target` the file with this ALGORITHM:DIGEST, unless it is already. Raises OSError."""
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), chunk_size=1 << 20, timeout=60)
    try:  # requests' errors are OSErrors
        return Path(pooch.retrieve(url, checksum, target.name, target.parent, downloader=downloader))
    except ValueError as error:  # a wrong checksum
        raise OSError(str(error)) from None
