import mmap

import numpy as np
import psutil
import pytest

from gnn_ascend.data import disk


@pytest.mark.parametrize("release", [lambda _: disk.release(), disk.release, lambda x: list(disk.blocks(x[::-1]))])
def test_releasing_an_array_keeps_what_was_written_and_frees_the_rest(tmp_path, release):
    wanted = np.arange(4000 * mmap.PAGESIZE // 8)
    np.save(tmp_path / "array.npy", wanted)
    array = disk.map_file(tmp_path / "array.npy")
    written = np.append([0, -1], np.random.default_rng(0).integers(len(array), size=20))
    array[written] = wanted[written] = -1
    assert np.array_equal(array, wanted)
    release(array)
    (mapping,) = (x for x in psutil.Process().memory_maps() if x.path == str(tmp_path / "array.npy"))
    assert mapping.rss < array.nbytes / 10
    assert np.array_equal(array, wanted)
