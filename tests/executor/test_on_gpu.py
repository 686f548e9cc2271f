"""The real command, through Ray, with GPU tasks. Ray's workers cannot use the host stand-in."""

import pytest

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


@pytest.fixture(autouse=True)
def gpu():
    if not has_gpu():
        pytest.skip("needs a GPU")


def test_from_maps(space):
    done = command("run", *space.arguments("--device", "cuda", "--workers", 2))
    assert (done.returncode, "on Ray" in done.stdout, "(cuda)" in done.stdout) == (0, True, True), done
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
    assert len(tables("cuda")["proposals"]) == 40
    assert tables("cuda") == tables("cpu")
