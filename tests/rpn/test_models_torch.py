"""A user's own PyTorch module, and its checkpoint."""

import os
import pickle
import re
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rpnprep
from tests.host_cuda.arrays import wrap
from tests.rpn.modelling import LOGITS, noise_data
from tests.running import command, manifest, results, run, tables

pytestmark = pytest.mark.full

MODULE = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout = torch.nn.Conv2d(3, 45, 16, 16), torch.nn.Dropout()

    def forward(self, pictures):
        maps = self.dropout(self.conv(pictures)).bfloat16()
        return maps[:, :9], maps[:, 9:] / 10

net = Net()
"""


@pytest.fixture
def own_module(torch, tmp_path, monkeypatch):
    """Settings that name the module `torch_rpn`, in the current folder, and weights for it."""
    (tmp_path / "torch_rpn.py").write_text(MODULE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    torch.manual_seed(0)
    torch.save({"conv.weight": torch.randn(45, 3, 16, 16) / 30, "conv.bias": torch.zeros(45)}, "weights.pt")
    noise_data(tmp_path / "noise")
    yield LOGITS | {"rpn.source": "torch_rpn:Net", "rpn.checkpoint": "weights.pt"}
    sys.modules.pop("torch_rpn", None)


@pytest.mark.parametrize("name", ["weights.pt", "weights.pkl"])
def test_no_code_in_a_checkpoint_is_run(torch, tmp_path, name):
    from rpnprep.rpn.models.checkpoints import read_checkpoint

    class Hook:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    saved = {"model": {"bias": np.ones(2)}, "hook": Hook()}
    torch.save(saved, tmp_path / "weights.pt")
    (tmp_path / "weights.pkl").write_bytes(pickle.dumps(saved))
    assert read_checkpoint(tmp_path / name)["bias"].tolist() == [1, 1]
    assert not (tmp_path / "ran").exists()


def test_a_module_that_loads_its_checkpoint_itself_keeps_what_it_loaded(torch, own_module):
    run("noise", "usual", own_module)
    weights = torch.load("weights.pt")
    torch.save({"averaged": weights, "model": {name: -each for name, each in weights.items()}}, "weights.pt")
    Path("torch_rpn.py").write_text(f"{MODULE}\nnet.load_state_dict(torch.load('weights.pt')['averaged'])")
    run("noise", "own", own_module | {"rpn.source": "torch_rpn:net"})
    assert results("own") == results("usual")


def test_a_module_and_its_class_both_take_the_checkpoint_and_run_in_eval_mode(own_module):
    run("noise", "class", own_module)
    run("noise", "instance", own_module | {"rpn.source": "torch_rpn:net"})
    assert results("class") == results("instance")


@pytest.mark.parametrize("switch", ["allow_tf32 = True", "fp32_precision = 'tf32'"])
def test_a_model_runs_in_float32_unless_the_job_says_otherwise(own_module, switch):
    """The model turns TF32 on, by either of PyTorch's switches. Those cannot be undone, so it runs apart."""
    watching = f"""
torch.backends.cuda.matmul.{switch}
def watch(*arguments):
    switches = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    print("in TF32:", [each.fp32_precision == "tf32" for each in switches])
net.register_forward_hook(watch)
"""
    Path("torch_rpn.py").write_text(MODULE + watching)
    for precision, tf32 in ("float32", False), ("tf32", True):
        settings = own_module | {"rpn.source": "torch_rpn:net", "rpn.precision": precision}
        done = command(
            "run", "voc", "--data=noise", "--workers=0", *(f"--set={k}={v}" for k, v in settings.items())
        )
        assert set(re.findall("in TF32: (.*)", done.stdout)) == {str([tf32, tf32])}, done


def test_a_pytorch_without_a_gpu_costs_no_cores_and_is_not_called_cuda(
    torch, cupy, own_module, cli, monkeypatch
):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    arguments = (
        "run",
        "voc",
        "--data=noise",
        "--workers=0",
        *(f"--set={k}={v}" for k, v in own_module.items()),
    )
    status, text = cli(*arguments)
    assert (status, "finds no GPU that it can use" in text, "cuda" in text) == (0, True, False), text
    assert re.search("kernels on cuda: .*, RPN on cpu", cli(*arguments, "--device=cuda", "--force")[1])


def test_a_module_that_fills_one_buffer_again_and_again(own_module):
    reusing = """
class Reusing(Net):
    buffers_by_shape = {}
    def forward(self, pictures):
        maps = torch.cat(super().forward(pictures), 1).float()
        buffer = self.buffers_by_shape.setdefault(maps.shape, maps).copy_(maps)
        return buffer[:, :9], buffer[:, 9:]
"""
    Path("torch_rpn.py").write_text(MODULE + reusing)
    run("noise", "plain", own_module)
    run("noise", "reusing", own_module | {"rpn.source": "torch_rpn:Reusing"})
    assert results("reusing") == results("plain")


@pytest.mark.parametrize("loading", ["torch.load('own')", "torch.from_file('own', size=45)"])
def test_weights_that_a_module_loads_by_itself_are_watched(torch, own_module, loading):
    """Python never sees the file that `from_file` opens."""
    state = f"dict(weight=torch.zeros(45, 3, 16, 16), bias={loading})"
    Path("torch_rpn.py").write_text(f"{MODULE}net.conv.load_state_dict({state})")
    settings = own_module | {"rpn.source": "torch_rpn:net", "rpn.checkpoint": None}
    for _ in range(2):
        bias = torch.rand(45)
        bias.numpy().tofile("own") if "from_file" in loading else torch.save(bias, "own")
        result = run("noise", "out", settings)
        assert (result.rpn_rows, run("noise", "out", settings).redone) == (6, [])
    loaded = {
        Path(name).name
        for name, digest in manifest(result).rpn_dependencies.items()
        if "file:" in name and digest
    }
    assert loaded == {"torch_rpn.py", "own"}


def from_dlpack(tensor):
    """The stand-in's array over a CPU tensor's own memory. Its owner cannot be a bare capsule."""
    return wrap(np.lib.stride_tricks.as_strided(np.from_dlpack(tensor)))


def test_a_gpus_tensors_go_to_cupy_by_dlpack(torch, cupy, own_module, monkeypatch):
    """Without a GPU, CPU tensors that claim to be on one go to the stand-in, by NumPy's DLPack."""
    if not torch.cuda.is_available():
        if hasattr(cupy, "from_dlpack"):
            pytest.skip("there is a GPU, but this build of PyTorch cannot use it")
        monkeypatch.setattr(torch.Tensor, "is_cuda", True)
        monkeypatch.setattr(cupy, "from_dlpack", from_dlpack, raising=False)
    from rpnprep.rpn.models.pytorch import hand_over

    tensor = torch.ones(2, 3, device="cuda" if torch.cuda.is_available() else "cpu")
    handed_over = hand_over(tensor, "cuda")
    tensor += 1
    assert (isinstance(handed_over, cupy.ndarray), float(handed_over.sum())) == (True, 6)

    handed = mock.Mock(wraps=cupy.from_dlpack)
    monkeypatch.setattr(cupy, "from_dlpack", handed)
    run("noise", "out", own_module | {"run.device": "cuda"})
    assert handed.call_count == 2 * (len(rpnprep.open("out")) + 1)  # and the trial picture
    if not torch.cuda.is_available():  # a real GPU's convolutions round differently
        run("noise", "on-cpu", own_module)
        assert tables("out") == tables("on-cpu")
