import pytest

from tests.host_cuda.fixtures import has_gpu


@pytest.mark.full
def test_the_gpu_benchmark_runs_and_its_outputs_agree(cupy, tmp_path):
    pytest.importorskip("torchvision")
    from benchmarks import gpu, inputs, training

    inputs.write_voc(tmp_path / "small", 3)
    device = "cuda" if has_gpu() else "cpu"
    scale = gpu.Scale(
        device,
        batch_sizes=(2,),
        images=2,
        map_images=2,
        builtin_images=1,
        model_images=1,
        step=training.Step(device, batch=1, short_side=64),
        rounds=1,
    )
    rows = list(gpu.run(inputs.Inputs(tmp_path, tmp_path / "small"), scale))
    steps = [20, 1] * 2 if has_gpu() else [20] * 2
    assert [row.target for row in rows if row.target] == [30, 30, 30, 30, 2, *steps, 1, 1, 1, 1, 1]
    for words, count in ("12,000 boxes", 1), ("one pinned copy", 2), ("the whole step", 2):
        assert sum(words in str(row) for row in rows) == count
