"""The loading of torch_npu, with stand-ins that behave as its source shows."""

import pytest

from tests.support import cold_python

TORCH_NPU = """
import os, sys, types
os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"  # it puts this back only when torch itself loads it
assert "sklearn" in sys.modules, "libgomp: cannot allocate memory in static TLS block"
npu = types.SimpleNamespace(is_available=lambda: True)
"""
PRETEND_TO_BE_ARM = "import os, platform, sys; platform.machine = lambda: 'aarch64'"
START_AS_A_LIBRARY = "import ops_ascend; assert 'torch_npu' in sys.modules"
START_AS_A_COMMAND = "from trainer.cli.command import prepare_process; prepare_process(); assert 'torch' in sys.modules"
PRINT_STATE = "from ops_ascend import npu; print(npu.missing_for_device(), os.getenv('TORCH_DEVICE_BACKEND_AUTOLOAD'))"


@pytest.mark.slow
@pytest.mark.parametrize("start", [START_AS_A_LIBRARY, START_AS_A_COMMAND], ids=["library", "command"])
def test_torch_npu_loads_after_scikit_learn_and_leaves_the_environment_unchanged(tmp_path, start):
    (tmp_path / "torch_npu.py").write_text(TORCH_NPU)
    output = cold_python("-c", f"{PRETEND_TO_BE_ARM}; {start}; {PRINT_STATE}", cwd=tmp_path, ASCEND_HOME_PATH="cann")
    assert output.strip() == "[] None"


@pytest.mark.slow
def test_torch_npu_without_cann_breaks_nothing(tmp_path):
    (tmp_path / "torch_npu.py").write_text("raise ImportError('libhccl.so: cannot open shared object file')")
    dist_info = tmp_path / "torch_npu-2.7.1.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text("Name: torch_npu\nVersion: 2.7.1\n")
    (dist_info / "entry_points.txt").write_text("[torch.backends]\ntorch_npu = torch_npu:_autoload\n")
    assert "libhccl" in cold_python("-c", "import ops_ascend", cwd=tmp_path)

    output = cold_python(
        "-m", "trainer", "device=npu", "dataset=gowalla", cwd=tmp_path, succeeds=False, ASCEND_HOME_PATH="cann"
    )
    for phrase in ("libhccl", "triton-ascend", "backend=reference", "npu_sim", "device=cpu"):
        assert phrase in output
    assert not (tmp_path / "outputs").exists()
