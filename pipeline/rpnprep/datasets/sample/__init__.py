"""The small data set that the package generates, in any of the formats."""

from pathlib import Path

import xxhash

from rpnprep.config.inputs import Format
from rpnprep.errors import UsageError
from rpnprep.support.atomic import replacing
from rpnprep.support.cache import cache_dir


def draw_sample(folder: Path, format: Format, count: int = 48, seed: int = 0) -> None:
    """Write `count` pictures and their annotations into `folder`. Every format shows the same scenes."""
    from rpnprep.datasets.sample.scenes import draw_scene
    from rpnprep.datasets.sample.writers import WRITERS

    WRITERS[format](Path(folder), (draw_scene(number, seed) for number in range(1, count + 1)))


def cached_sample(format: Format) -> Path:
    """The sample's folder in the cache. It appears whole or not at all, and anew when this code changes."""
    code = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    folder = cache_dir().absolute() / "samples" / f"{format}-{xxhash.xxh3_64_hexdigest(code)}"
    if folder.is_dir():
        return folder
    try:
        with replacing(folder) as unfinished:
            draw_sample(unfinished, format)
    except OSError as error:
        if not folder.is_dir():  # else another process drew it meanwhile
            advice = "set RPNPREP_CACHE to a folder that can be written"
            raise UsageError(f"cannot draw the sample in {folder}: {error.strerror}; {advice}") from None
    return folder
