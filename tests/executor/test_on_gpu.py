"""The real command, through Ray, on a real GPU. `test_gpu_workers.py` has the same on the host stand-in."""

import pytest

from rpnprep.datasets.sample import draw_sample
from tests.executor.cards import assert_builtin_agrees
from tests.host_cuda.fixtures import has_gpu
from tests.rpn.modelling import LOGITS, noise_data
from tests.running import command, run, tables

pytestmark = [pytest.mark.full, pytest.mark.cuda]

# It only moves pixels about, so that both devices give the very same maps.
MODULE = """
import torch

class Net(torch.nn.Module):
    def forward(self, pictures):
        if pictures.is_cuda:
            open("ran-on-the-gpu", "w").close()
            torch.Tensor.cpu = torch.Tensor.numpy = None
        cells = torch.nn.functional.pixel_unshuffle(pictures[:, :, :64, : pictures.shape[3] // 16 * 16], 16)
        return cells[:, :9], cells[:, 9:45] / 8
"""
FUNCTION = """
import cupy

def maps(batch):
    cells = cupy.asarray(batch)[:, :, 15::16, 15::16]
    return cupy.tile(cells, (1, 3, 1, 1)).get(), cupy.tile(cells, (1, 12, 1, 1)).get() / 10
"""


@pytest.fixture(autouse=True)
def gpu():
    if not has_gpu():
        pytest.skip("needs a GPU")


def test_from_maps(space):
    done = command("run", *space.arguments("--device", "cuda", "--workers", 2))
    assert (done.returncode, "on Ray" in done.stdout, "3 shards: kernels on cuda" in done.stdout) == (
        0,
        True,
        True,
    ), done
    run(space.data, space.folder / "on-cpu", space.settings)
    assert tables(space.out) == tables(space.folder / "on-cpu")


def test_from_a_pytorch_model_whose_outputs_cannot_leave_the_device(tmp_path, monkeypatch):
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("this build of PyTorch cannot use the GPU")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpu_rpn.py").write_text(MODULE)
    noise_data(tmp_path / "noise", [(72, 100)] * 20)
    settings = [f"--set={key}={value}" for key, value in LOGITS.items()]
    for device in "cpu", "cuda":
        where = "--data", "noise", "--out", device, "--device", device
        done = command("run", "voc", *where, "--rpn", "gpu_rpn:Net", "--workers", 2, *settings)
        assert (done.returncode, "on Ray" in done.stdout) == (0, True), done
        assert (tmp_path / "ran-on-the-gpu").exists() == (device == "cuda")
    assert "RPN on cuda" in done.stdout
    assert len(tables("cuda")["proposals"]) == 40
    assert tables("cuda") == tables("cpu")


def test_from_the_built_in_rpn(tmp_path):
    draw_sample(tmp_path / "data", "voc", count=24)
    assert_builtin_agrees(tmp_path, "--data", tmp_path / "data")


def test_a_function_that_picks_the_gpu_by_itself_is_seen_to(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gpu_rpn.py").write_text(FUNCTION)
    noise_data(tmp_path / "noise")
    settings = [f"--set={key}={value}" for key, value in LOGITS.items()]
    done = command("run", "voc", "--data", "noise", "--rpn", "gpu_rpn:maps", *settings)
    assert (done.returncode, "RPN on cuda" in done.stdout) == (0, True), done
