import pytest

from tests.host_cuda.fixtures import has_gpu


@pytest.mark.full
def test_the_gpu_benchmark_runs_and_its_outputs_agree(cupy, tmp_path):
    pytest.importorskip("torchvision")
    from benchmarks import gpu, inputs

    inputs.write_voc(tmp_path / "small", 3)
    scale = gpu.Scale(
        "cuda" if has_gpu() else "cpu",
        batch_sizes=(2,),
        images=2,
        map_images=2,
        builtin_images=1,
        model_images=1,
        rounds=1,
    )
    rows = list(gpu.run(inputs.Inputs(tmp_path, tmp_path / "small"), scale))
    assert [row.target for row in rows if row.target] == [30, 30, 30, 30, 2]
    assert "12,000 boxes" in str(rows[-6])
