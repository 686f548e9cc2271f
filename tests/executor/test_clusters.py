import subprocess
import sys

import pytest

from tests.executor import clusters
from tests.executor.processes import isolated


@pytest.mark.full
@pytest.mark.parametrize("scene", clusters.SCENES)
def test_a_users_cluster(scene, tmp_path):
    if scene is clusters.every_way_to_join:
        pytest.importorskip("aiohttp_cors", reason="needs ray[default,client], which .ci/run installs")
    script = [sys.executable, "-m", "tests.executor.clusters", scene.__name__, tmp_path]
    done = subprocess.run(isolated(script), capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
