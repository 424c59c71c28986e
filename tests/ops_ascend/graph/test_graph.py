from pathlib import Path

import pytest
import safetensors.torch
import torch

import ops_ascend as ops
from ops_ascend import parity
from tests.support import need_dgl, same_edges


@pytest.mark.parametrize("form", ["coo", "csr", "csc"])
def test_dgl_round_trip_keeps_edge_ids(form):
    need_dgl()
    for g in parity.hub_graph(6, 20), ops.Graph.from_edges([2, 0], [0, 1], 5, 2):
        assert same_edges(ops.Graph.from_dgl(g.to_dgl().formats(form)), g)


def test_a_graph_does_not_follow_its_inputs():
    src = torch.tensor([0, 1], dtype=torch.int32)
    g = ops.Graph.from_edges(src, src)
    src[0] = g.edges()[0][1] = 99
    assert (
        g.edges()[0].tolist() == [0, 1]
        and repr(g) == "Graph(num_src=2, num_dst=2, num_edges=2, formats=coo, device=cpu)"
    )


def test_save_and_load(tmp_path):
    path = tmp_path / "g"
    for g in ops.Graph.from_edges([], [], 2, 0), parity.hub_graph(6, 20):
        g.save(path)
        assert same_edges(ops.Graph.load(path), g)
    whole = path.read_bytes()
    for damaged in whole[:-4], whole[:-4] + b"\x00\x00\x00\x00", b"":
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="path .* damaged"):
            ops.Graph.load(path)
    safetensors.torch.save_file({"new": torch.ones(1)}, path, {"ops_ascend.Graph": "2"})
    with pytest.raises(ValueError, match="format 2"):
        ops.Graph.load(path)


def test_a_graph_of_a_released_format_still_opens():
    stored = ops.Graph.load(Path(__file__).with_name("format-1.graph"))
    assert same_edges(stored, ops.Graph.from_edges([0, 2, 2], [1, 0, 3], 3, 5))
