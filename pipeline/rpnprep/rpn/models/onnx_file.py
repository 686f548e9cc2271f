"""An `.onnx` file, run by onnxruntime."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rpnprep.datasets.filesystem import read_bytes
from rpnprep.errors import Rejection, UsageError
from rpnprep.rpn.models.model import Model, Network, Outputs, files_digest
from rpnprep.support.arrays import Array
from rpnprep.support.cores import usable_threads

MAX_GRAPH_BYTES = 2 << 30  # protobuf's own limit; larger models keep their weights in other files
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16, "tensor(double)": np.float64}
CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
# How protobuf writes the start of a tensor's {"location": file name}, up to the name's length. Looking for
# it spares an up-to-date run from importing `onnx` and parsing the whole graph.
LOCATION = re.compile(rb"\x6a[\x80-\xff]?[\x00-\x7f]\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])")


@dataclass(frozen=True)
class OnnxFile(Model):
    path: Path

    def digest(self) -> str:
        return files_digest(self.path, *(self.path.parent / name for name in _external_files(self.path)))

    def load(self, device: str) -> Network:
        return OnnxNetwork(self.path, device, {}, tf32=self.settings.precision == "tf32")


def _onnxruntime() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports to its makers; this is read on import
    import onnxruntime

    return onnxruntime


class OnnxNetwork(Network):
    """`weights` stand in, by name, for those that the file leaves out."""

    def __init__(self, path: Path, device: str, weights: Mapping[str, Array], tf32: bool = False) -> None:
        onnxruntime = _onnxruntime()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # errors are raised, so they need not be printed too
        options.intra_op_num_threads = usable_threads()
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # so that CPU time is work
        # Kept, because the session borrows their memory.
        self._weights = [onnxruntime.OrtValue.ortvalue_from_numpy(each) for each in weights.values()]
        options.add_external_initializers(list(weights), self._weights)
        self._has_cuda = CUDA in onnxruntime.get_available_providers()
        providers = list[Any]([CPU])
        if device == "cuda" and self._has_cuda:
            onnxruntime.preload_dlls()  # or it does not find the libraries that pip installed
            # By default cuDNN times its algorithms and takes the fastest, which differs between workers.
            providers.insert(0, (CUDA, {"cudnn_conv_algo_search": "HEURISTIC", "use_tf32": str(int(tf32))}))
        self._session = onnxruntime.InferenceSession(path, options, providers)
        self._session.disable_fallback()  # or an error would move it to the CPU unseen
        self.on_gpu = CUDA in self._session.get_providers()  # it drops a provider that does not load
        self._input = _input(self._session, path)
        self._outputs = _output_names(self._session, path)

    def gpu_obstacle(self) -> str:
        return "" if self._has_cuda else "onnxruntime is its CPU build, not onnxruntime-gpu"

    def __call__(self, batch: Array) -> Outputs:
        pictures = batch.astype(INPUT_TYPES[self._input.type], copy=False)
        maps = self._session.run(self._outputs, {self._input.name: pictures})
        return list(zip(maps[0::2], maps[1::2], strict=True))


def _input(session: Any, path: Path) -> Any:
    inputs = session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in INPUT_TYPES:
        found = ", ".join(f"{each.name} ({each.type})" for each in inputs)
        raise UsageError(f"{path} must take one batch of floating-point pictures, not {found}")
    if (shape := inputs[0].shape) and all(isinstance(side, int) for side in shape[1:]):
        raise UsageError(f"{path} takes only the shape {shape}; export it with a dynamic height and width")
    return inputs[0]


def _output_names(session: Any, path: Path) -> list[str]:
    """Scores and deltas, level after level: by name if they have a folder of maps' names, else in order."""
    found = [each.name for each in session.get_outputs()]
    levels = range(sum(name.startswith("scores_") for name in found))
    named = [f"{kind}_{level}" for level in levels for kind in ("scores", "deltas")]
    if named and set(named) <= set(found):
        return named
    if len(found) % 2:
        raise UsageError(f"{path} must give scores and deltas for each level, not {', '.join(found)}")
    return found


def read_graph(path: Path) -> bytes:
    try:
        return read_bytes(path, MAX_GRAPH_BYTES)
    except OSError as error:
        raise UsageError(f"rpn.source: {path} cannot be read: {error.strerror}") from None
    except Rejection as error:
        raise UsageError(f"rpn.source: {path}: {error}") from None


def _external_files(path: Path) -> list[str]:
    graph = read_graph(path)
    names = set()
    for match in LOCATION.finditer(graph):
        low, high = match.groups()
        length = (low[0] & 0x7F) | high[0] << 7 if low else high[0]
        names.add(os.fsdecode(graph[match.end() : match.end() + length]))
    return sorted(names)
