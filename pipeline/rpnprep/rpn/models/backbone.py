"""The pretrained weights under the built-in RPN, which are not ours to ship."""

import hashlib
import os
from contextlib import nullcontext
from pathlib import Path

from rpnprep.datasets.filesystem import read_bytes
from rpnprep.errors import Rejection, UsageError
from rpnprep.support.arrays import Array
from rpnprep.support.cache import cache_dir
from rpnprep.support.downloads import download
from rpnprep.support.file_locks import file_lock, has_file_locks

REPOSITORY, FILE = "timm/mobilenetv3_large_100.ra_in1k", "model.safetensors"
REVISION = "96f46a1c52932f27492dff66c72378eb99b443a7"
SHA256 = "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
MAX_BYTES = 256 << 20  # the file has 22 MB


def backbone_weights(folder: Path | None) -> dict[str, Array]:
    """By timm's names. From `folder`, else from the cache, else from Hugging Face. Raises UsageError."""
    import safetensors.numpy

    path = folder / FILE if folder else _download()
    try:
        content = read_bytes(path, MAX_BYTES)
    except (OSError, Rejection) as error:
        raise _unavailable(str(error)) from None
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise _unavailable(f"{path} is not the published file, whose SHA-256 is {SHA256}, so remove it")
    return safetensors.numpy.load(content)


def _download() -> Path:
    path = cache_dir() / "weights" / REVISION / FILE
    if os.path.exists(path):
        return path
    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Of workers that start together, the first downloads and the others find its file.
        with file_lock(f"{path}.lock") if has_file_locks(path.parent) else nullcontext():
            return download(f"{hub}/{REPOSITORY}/resolve/{REVISION}/{FILE}", f"sha256:{SHA256}", path)
    except OSError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise _unavailable(f"downloading it from Hugging Face into {cache_dir()} failed ({cause})") from None


def _unavailable(cause: str) -> UsageError:
    return UsageError(
        f"the built-in RPN's backbone cannot be had: {cause}. Set rpn.backbone_dir to a folder that holds "
        f"{FILE} of {REPOSITORY}, or pass RPN=none (--rpn none) for anchor targets only"
    )
