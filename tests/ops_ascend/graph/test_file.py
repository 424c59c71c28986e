from pathlib import Path

import pytest
import safetensors.torch
import torch

import ops_ascend as ops
from ops_ascend import parity
from tests.support import same_edges


def test_save_and_load(tmp_path):
    path = tmp_path / "g"
    for g in (ops.Graph.from_edges([], [], 2, 0), parity.hub_graph(6, 20)):
        g.save(path)
        assert same_edges(ops.Graph.load(path), g)


def test_a_damaged_file_is_refused(tmp_path):
    path = tmp_path / "g"
    parity.hub_graph(6, 20).save(path)
    truncated = path.read_bytes()[:-4]
    for content in (truncated, truncated + b"\x00\x00\x00\x00", b""):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="path .* damaged"):
            ops.Graph.load(path)


def test_a_newer_format_is_refused(tmp_path):
    path = tmp_path / "g"
    safetensors.torch.save_file({"new": torch.ones(1)}, path, {"ops_ascend.Graph": "2"})
    with pytest.raises(ValueError, match="format 2"):
        ops.Graph.load(path)


def test_a_graph_of_a_released_format_still_opens():
    stored = ops.Graph.load(Path(__file__).with_name("format-1.graph"))
    assert same_edges(stored, ops.Graph.from_edges([0, 2, 2], [1, 0, 3], 3, 5))
