import subprocess
import sys
import zipfile

import pytest


@pytest.mark.full
def test_the_wheel_holds_every_cuda_file(pytestconfig, tmp_path):
    root = pytestconfig.rootpath
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, root], check=True
    )
    wanted = {path.relative_to(root / "pipeline").as_posix() for path in root.glob("pipeline/**/*.cu*")}
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert wanted
        assert wanted <= set(wheel.namelist())
