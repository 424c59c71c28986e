"""The CPU back end: its results, its threads, its cache on disk and the code that it generates."""

import importlib
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import numba
import pytest
import torch
from llvmlite import binding

import ops_ascend as ops
from gnn_ascend.models.losses import sampled_softmax
from ops_ascend import parity
from ops_ascend.backends.cpu import plan
from ops_ascend.backends.cpu.in_batch import cosine_softmax
from ops_ascend.backends.cpu.row_order import row_order
from tests.support import ROOT, cold_python

pytestmark = pytest.mark.slow
spmm_module = importlib.import_module("ops_ascend.backends.cpu.spmm")  # the package has a function of that name
CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("g", "width", "dtype", "name_prefixes"),
    [
        (parity.hub_graph(2000, 30_000), 64, torch.float32, ""),
        (parity.hub_graph(20, 90), 130, torch.float32, ""),
        (ops.Graph.from_edges([], [], 3, 3), 64, torch.float32, ""),
        (parity.hub_graph(20, 90), 7, torch.bfloat16, ""),
        # It differs from bfloat16 only in how a value is loaded and stored, and each kernel takes long to compile.
        (parity.hub_graph(20, 90), 7, torch.float16, ("gspmm mul", "edge_softmax", "pdist p=2")),
    ],
)
def test_every_operator_equals_reference(g, width, dtype, name_prefixes):
    cases = [case for case in parity.cases(g, width, dtype) if case.name.startswith(name_prefixes)]
    assert cases
    mismatches = [(case.name, parity.mismatch(case, CPU)) for case in cases]
    assert {name: mismatch for name, mismatch in mismatches if mismatch} == {}


@pytest.mark.parametrize(("nodes", "edges"), [((64,), (1,)), ((2, 32), (2, 32)), ((1,), (544,))])
def test_bfloat16_rows_that_are_held_in_pairs(nodes, edges):
    """Small whole numbers have exact sums."""
    g = parity.hub_graph(20, 30)
    random = torch.Generator().manual_seed(0)
    x = torch.randint(-2, 3, (20, *nodes), generator=random).bfloat16()
    w = torch.randint(-2, 3, (30, *edges), generator=random).bfloat16()
    src, dst = g.edges()
    messages = x[src].float() * w
    expected = messages.new_zeros(20, *messages.shape[1:]).index_add(0, dst, messages)
    assert torch.equal(ops.gspmm(g, "mul", "sum", x, w).float(), expected)


def test_an_output_that_is_streamed_past_the_cache():
    g = parity.hub_graph(40_000, 50_000)
    assert parity.mismatch(parity.Case(ops.gspmm, (g, "copy_lhs", "sum", torch.randn(40_000, 64))), CPU) is None


@pytest.mark.parametrize("communities", [40, 1])
@pytest.mark.parametrize("sorted_edges", [False, True])
def test_a_graph_with_communities_is_reordered_and_no_bit_changes(communities, sorted_edges, monkeypatch):
    n = 20_000
    dst = torch.randint(19_990, (200_000,))
    if sorted_edges:
        dst = dst.sort().values
    g = ops.Graph((dst + communities * torch.randint(n, dst.shape)) % n, dst, n, n)
    x = torch.randn(n, 130)
    w = torch.randn(len(dst), 1)
    rows = torch.randint(n, (50,))

    def results():
        sums = ops.gspmm(g, "mul", "sum", x, w), ops.gspmm(g, "copy_lhs", "mean", x), ops.aggregate(g, x)
        return *sums, ops.propagate(g, x, 2), ops.propagate(g, x, 2, rows)

    plain = results()
    assert row_order(g._adjacency("dst"), x).rows is None  # a graph is reordered only after many passes
    monkeypatch.setattr("ops_ascend.backends.cpu.row_order.PASSES_BEFORE_REORDERING", 0)
    reordered = results()
    assert (row_order(g._adjacency("dst"), x).rows is not None) == (communities > 1)
    assert all(map(torch.equal, plain, reordered))


def test_threads_share_a_graph_and_the_bits_do_not_depend_on_their_number():
    g = parity.hub_graph(2000, 30_000)
    x = torch.randn(2000, 64)
    threads = torch.get_num_threads()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: ops.propagate(g, x, 2), range(16)))
    torch.set_num_threads(1)
    try:
        alone = ops.propagate(g, x, 2)
    finally:
        torch.set_num_threads(threads)
    assert all(torch.equal(result, alone) for result in results)


def test_a_forked_worker_may_call_after_its_parent():
    g = parity.hub_graph(2000, 30_000)
    x = torch.randn(2000, 64)
    expected = ops.gspmm(g, "copy_lhs", "sum", x)

    def in_worker(_):
        torch.set_num_threads(1)
        return ops.gspmm(g, "copy_lhs", "sum", x)

    loader = torch.utils.data.DataLoader(
        [0, 1], collate_fn=in_worker, num_workers=1, multiprocessing_context="fork", timeout=60
    )
    assert [torch.equal(result, expected) for result in loader] == [True, True]


def test_kernels_are_cached_where_the_install_cannot_be_written(tmp_path):
    shutil.copytree(ROOT / "ops_ascend", tmp_path / "ops_ascend", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "ops_ascend/backends/cpu/__pycache__").touch()  # a file in the folder's place stops even root
    code = (
        "import sys, torch, ops_ascend as o; o.gspmm(o.Graph([0], [0]), 'copy_lhs', 'sum', torch.ones(1, 3));"
        "assert not {'hydra', 'dgl'} & set(sys.modules)"
    )
    settings = {"cwd": tmp_path, "XDG_CACHE_HOME": os.fspath(tmp_path / "cache"), "NUMBA_DEBUG_CACHE": "1"}
    assert "data saved" in cold_python("-c", code, **settings)
    assert "data loaded" in cold_python("-c", code, **settings)


@pytest.mark.slow
def test_a_second_process_compiles_no_kernel_of_the_in_batch_loss():
    code = (
        "import torch; from ops_ascend.backends.cpu.in_batch import cosine_softmax;"
        "x = torch.ones(8, 64); cosine_softmax(x, x, torch.ones(8), 1.0, [8])"
    )
    x = torch.ones(8, 64)
    cosine_softmax(x, x, torch.ones(8), 1.0, [8])
    printed = cold_python("-c", code, NUMBA_DEBUG_CACHE="1")
    assert "data loaded" in printed and "data saved" not in printed


@pytest.mark.parametrize(("heads", "width"), [(1, 21), (3, 20), (9, 100), (1, 1001)])
def test_no_bit_depends_on_the_registers_or_the_caches(monkeypatch, heads, width):
    g = parity.hub_graph(30, 400)
    x = torch.randn(30, heads, width)
    w = torch.randn(400, heads, 1)
    results = []
    for registers, cache in (((64, 32), 2**30), ((32, 16), 64), ((16, 32), 2**12)):
        monkeypatch.setattr(plan, "registers", lambda registers=registers: registers)
        monkeypatch.setattr(plan, "cache_bytes", lambda _, cache=cache: cache)
        results.append(ops.gspmm(g, "mul", "sum", x, w))
    assert parity.mismatch(parity.Case(ops.gspmm, (g, "mul", "sum", x, w)), CPU) is None
    assert all(torch.equal(result, results[0]) for result in results)


@pytest.mark.parametrize(
    ("triple", "cpu", "registers", "instruction"),
    [
        ("aarch64-linux-gnu", "tsv110", (16, 32), r"fmla\s+v\d+\.4s"),
        ("x86_64-linux-gnu", "haswell", (32, 16), r"vfmadd\w+ps.*[xy]mm"),
    ],
)
def test_other_processors_get_a_row_in_vector_registers(monkeypatch, triple, cpu, registers, instruction):
    monkeypatch.setattr(plan, "registers", lambda: registers)
    tile = plan.row_tile(1, 100, torch.float32)
    signature = "int32 int32 none float32 float32 none float32"
    body = spmm_module._sum_kernel(
        signature, "mul", tile, (1, 100), (1, 1), mean=False, rounds_like_torch=False, streamed=False, ahead=8
    )
    code = numba.cfunc("void(int64, int64, int64)", error_model="numpy")(body).inspect_llvm()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    machine = binding.Target.from_triple(triple).create_target_machine(cpu=cpu)
    assembly = machine.emit_assembly(binding.parse_assembly(re.sub(r'(?m)^target .*|"target-\w+"="[^"]*"', "", code)))
    registers_per_row = -(-400 // registers[0])  # 100 floats are 400 bytes
    assert tile.width == 100
    assert len(re.findall(instruction, assembly)) >= registers_per_row
    assert not re.search(r"fmadd\s+s\d|vfmadd\w+ss", assembly)  # no scalar multiply-add


@pytest.mark.parametrize(("sizes", "dim"), [([700, 699, 2], 64), ([289, 288], 20)])
def test_the_fused_in_batch_softmax_equals_its_plain_form(sizes, dim):
    pairs = torch.randn(sum(sizes), 2, dim, requires_grad=True)
    scales = 5 * torch.rand(sum(sizes))
    users, items = torch.nn.functional.normalize(pairs, dim=2).unbind(1)
    is_negative = torch.block_diag(*(1 - torch.eye(n) for n in sizes))
    exponentials = (scales[:, None] * users @ items.T).exp() * is_negative
    loss = exponentials.sum(1).log().sum() - 3 * (users * items).sum()
    grads = torch.autograd.grad(loss, pairs)[0].transpose(0, 1)
    fused = cosine_softmax(*pairs.detach().unbind(1), scales, 3.0, sizes)
    torch.testing.assert_close(fused, (loss, grads), rtol=1e-4, atol=1e-5)


def test_the_loss_is_the_same_on_both_sides_of_the_switch_to_that_kernel(monkeypatch):
    users = torch.randn(30, 7, requires_grad=True)
    items = torch.randn(30, 7)
    results = []
    for work in (0, 2**60):
        monkeypatch.setattr("ops_ascend.backends.cpu.FUSED_WORK", work)
        loss = sampled_softmax(users, items, 0.2, [17, 13], torch.ones(30))
        results.append((loss, torch.autograd.grad(loss, users)))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
