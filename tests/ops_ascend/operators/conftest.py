import pytest

import ops_ascend as ops


@pytest.fixture(params=["auto", "reference"])
def each_backend(request):
    """Run the test once on the CPU's kernels, and once on the `reference` back end."""
    with ops.use_backend(request.param):
        yield
