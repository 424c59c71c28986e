"""Tests that need the simulated NPU in their own process. test_runs.py starts it."""

import ast
import contextlib
import copy
import functools
import re
import threading
import time
from pathlib import Path
from unittest import mock

import filelock
import numpy as np
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import ops_ascend as ops
import trainer
from gnn_ascend.data.source import Request
from gnn_ascend.models import losses
from gnn_ascend.models.lightgcn import LightGCN
from ops_ascend import npu, parity, simulator
from ops_ascend.backends import shapes
from ops_ascend.graph.indexing import assign
from ops_ascend.runtime.transfer import host_copy, with_host_copy
from ops_ascend.verify import selfcheck, tune
from tests.ops_ascend.gate.chip import unreached
from tests.ops_ascend.gate.inputs import interpreted_cases, problems
from tests.ops_ascend.gate.launches import config_of, listening, speed_up_the_interpreter, train_on
from tests.support import need_data
from tests.trainer.contract import MODELS, PLAIN
from trainer.parallel.world import World
from trainer.trained import Trained
from trainer.training.building import build_task
from trainer.training.state import State

simulator.enable()
speed_up_the_interpreter()


@pytest.mark.parametrize("case", interpreted_cases(), ids=lambda case: case[0])
def test_interpreter_equals_reference(case):
    assert problems(simulator.enable(), [case]) == {case[0]: None}


def noting_kinds(found):
    def note(kernel, programs, args, constants):
        given = {name for name, x in zip(kernel.arg_names, args, strict=False) if x is not None}
        found.add(
            (kernel.fn.__name__, constants.get("OP"), constants.get("REDUCE"), *sorted(given & {"addend", "wanted"}))
        )

    return note


def checked_in_a_loaded_run(name):
    """The kinds of launch that the check of its model's operators makes. No kernel runs."""
    with mock.patch.object(torch.npu, "interpret", noting_kinds(checked := set())):
        for case in selfcheck.cases_for(config_of(name, "train.epochs=2").model_class().operators, 8):
            with contextlib.suppress(IndexError, RuntimeError):  # what follows a launch may need its results
                case.on(simulator.enable())()
    return checked


CHECKED = (
    "lightgcn", "lightgcn rows", "lightgcn_sequential", "lightgcn_paper", "gcn", "rgcn", "graphsage pool",
    "graphsage on the device",
)  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_a_run_follows_the_cpu_and_stays_on_the_device(name, tmp_path, capsys):
    cpu = train_on("cpu", name, tmp_path / "cpu", "train.epochs=2")
    with listening(noting_kinds(used := set())):
        simulated = train_on("npu_sim", name, tmp_path / "npu_sim", "train.epochs=2")
    printed = capsys.readouterr()
    assert re.search("The (first step|fit) agrees with the CPU", printed.out) and "fails its check" not in printed.err
    assert name not in CHECKED or used <= checked_in_a_loaded_run(name)
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=1e-3)
    assert simulated["test"] == pytest.approx(cpu["test"], abs=0.02)
    assert (simulated["device"], simulated["backend"], simulated["throughput"]) == ("npu_sim", "ascend", None)
    report = simulated["simulation"]
    assert report["step_fallbacks"] == report["other_fallbacks"] == {}
    assert bool(report["waits_per_step"]) == (name == "graphsage on the device") and report["on_ai_cpu"] == []
    assert report["wasteful"] == report["evaluation"]["wasteful"] == report["evaluation"]["on_ai_cpu"] == []
    assert report["evaluation"]["waits"]  # its metrics come back to the host, so it was watched
    assert trainer.load_run(tmp_path / "npu_sim", "cpu").evaluate()["test"] == pytest.approx(
        simulated["test"], abs=0.02
    )
    write = Trained.write_similar if "links" in name else Trained.predict
    counts = [write(trainer.load_run(tmp_path / x, x), tmp_path / f"{x}.csv", k=2) for x in ("cpu", "npu_sim")]
    assert counts[0] == counts[1] > 0


def test_lightgcn_on_lastfm_passes_the_check_and_follows_the_cpu_through_the_slices(tmp_path, capsys):
    need_data("lastfm")
    words = "model=lightgcn", "dataset=lastfm", "model.layers=2", "train.epochs=1", "train.batch_size=30000"
    words += ("model.group=64",)  # with groups of 512, such a batch's loss would take a third of the time
    simulated = trainer.train(trainer.configure(*words, "device=npu_sim", f"run_dir={tmp_path / 'simulated'}"))
    printed = capsys.readouterr()
    assert "top-k agrees" in printed.out and "The first step agrees with the CPU, in 4 calls" in printed.out
    assert "fails its check" not in printed.err
    cpu = trainer.train(trainer.configure(*words, "device=cpu", f"run_dir={tmp_path / 'cpu'}"))
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=1e-5)
    assert simulated["test"] == pytest.approx(cpu["test"], abs=1e-3)
    assert simulated["simulation"]["launches_per_step"] == 8  # four hops, of two levels each


# Operators and launches in a step, with the default number of layers. LightGCN's groups are uneven, as on Gowalla.
HOST_SHARE = {
    "lightgcn": (["model.layers=3", "model.group=3", "train.batch_size=23"], 32, 6),
    "lightgcn_paper": (["model.layers=3", "train.batch_size=12"], 32, 6),
    "herec": (["train.batch_size=12"], 145, 2),
    "gcn": ([*PLAIN, "train.weight_decay=0"], 19, 4),
    "graphsage": ([*PLAIN, "model.aggregator=mean"], 28, 3),
    "graphsage sampled": (PLAIN, 48, 3),
}


@pytest.mark.parametrize("name", HOST_SHARE)
def test_the_host_s_share_of_a_step_does_not_rise(name):
    overrides, operators, launches = HOST_SHARE[name]
    config = trainer.configure(*MODELS[name], "model.dim=16", *overrides)
    task = build_task(config, config.source().load(Request(config.model_class().task)), World(simulator.enable()))
    state, one = State(task, config.train), torch.ones((), device="npu")
    for _ in range(2):  # the first step makes what later ones reuse
        batches = task.batches(np.random.default_rng(0))
        batches = batches if "sampled" in name else iter([next(batches)])  # others upload once an epoch
        with simulator.watch(simulator.Audit()) as audit:
            task.loss(next(batches)).loss.backward(one)
            state.step()
    assert audit.enqueued <= operators and audit.launches <= launches, (audit.enqueued, audit.launches)


@pytest.fixture
def untuned(tmp_path, monkeypatch):
    """A device with no stored shapes, whose checks are few enough for the interpreter."""
    monkeypatch.setenv("GNN_ASCEND_CACHE", str(tmp_path))
    monkeypatch.setattr(shapes, "_orders", {})
    small = list(parity.cases(parity.hub_graph(6, 9), 4))
    monkeypatch.setattr(
        selfcheck, "cases_for", lambda names, *_: [next(x for x in small if x.function.__name__ == names[0])]
    )
    return simulator.enable()


def failing(*kernels):
    def fail(kernel, programs, args, constants):
        if kernel.fn.__name__ in kernels:
            raise RuntimeError("it does not build")

    return listening(fail)


def test_a_shape_that_fails_the_first_check_gives_way(untuned, tmp_path):
    with failing("reduce_slices"):
        with pytest.warns(UserWarning, match="does not build.*'slices' for rows gives way"):
            assert selfcheck.check_once(untuned, ["gspmm"], 4, tmp_path)
        shapes._orders.clear()  # as in the next process
        assert shapes.order_on(untuned) == {**shapes.BY_MODEL, "rows": ("plain",)}
        assert not selfcheck.check_once(untuned, ["gspmm"], 4, tmp_path)
    with failing("reduce_rows"), pytest.raises(npu.Unavailable, match="backend=reference"):
        selfcheck.check_once(untuned, ["aggregate"], 4, tmp_path)


def test_tuning_keeps_the_fastest_right_shapes_for_this_chip_and_these_versions(untuned, monkeypatch, capsys):
    def made_up(run, device):
        """The simulated device has no times, so these are invented."""
        run()
        return {"slices": 2, "plain": 1}[shapes.order_on(device)["rows"][0]]

    for name, value in {"milliseconds": made_up, "NODES": 6, "EDGES": 9, "WIDTHS": (4,)}.items():
        monkeypatch.setattr(tune, name, value)
    with failing("distance_tiles"):
        tuning = tune.tune(untuned)
    assert tuning.problems == []
    printed = capsys.readouterr().out
    assert "tiles: WRONG in pdist" in printed and "plain torch" in printed and "DGL               cannot run" in printed
    summary = "\n".join(tuning.summary)
    assert "gspmm mul sum, width 4: slices 2.00 ms; plain 1.00 ms; plain torch" in summary
    assert "tiles: WRONG in pdist" in summary and "Kept: plain, then slices" in summary
    shapes._orders.clear()
    assert (shapes.order_on(untuned)["rows"], shapes.order_on(untuned)["pdist"]) == (
        ("plain", "slices"),
        ("plain",),
    )
    shapes._orders.clear()
    monkeypatch.setattr(torch, "__version__", "9.9")
    assert shapes.order_on(untuned) == shapes.BY_MODEL


def test_only_a_variant_s_first_launch_compiles_and_holds_the_build_lock(monkeypatch):
    from ops_ascend.backends.ascend import launch

    def compile_with_the_lock(first):
        with pytest.raises(filelock.Timeout):
            npu.build_lock().acquire(timeout=0)
        compiled_widths.append(width)
        return compile_kernel(first)

    compiled_widths, compile_kernel = [], launch.Launch.compile
    monkeypatch.setattr(launch, "built", {})
    monkeypatch.setattr(launch.Launch, "compile", compile_with_the_lock)
    g = ops.Graph([0], [0]).to("npu")
    for width in (3, 5, 64, 64):
        ops.gspmm(g, "copy_lhs", "sum", torch.ones(1, width, device="npu"))
    assert compiled_widths == [3, 64]


def test_no_kernel_is_specialised_on_an_integer():
    """A kept kernel is called with other integers, and the direct call would not notice that it needs another."""
    from ops_ascend.backends.ascend import launch

    kernels = [
        node
        for path in Path(launch.__file__).with_name("kernels").glob("*.py")
        for node in ast.parse(path.read_text()).body
        if isinstance(node, ast.FunctionDef) and isinstance(node.decorator_list[0], ast.Call)
    ]
    assert unreached({kernel.name for kernel in kernels}) == set()
    for kernel in kernels:
        types = {parameter.arg: ast.unparse(parameter.annotation) for parameter in kernel.args.args}
        integers = [name for name, annotation in types.items() if annotation not in ("tl.tensor", "tl.constexpr")]
        assert sorted(integers) == sorted(ast.literal_eval(kernel.decorator_list[0].keywords[0].value)), kernel.name
        is_constant = [annotation == "tl.constexpr" for annotation in types.values()]
        assert is_constant == sorted(is_constant), kernel.name  # the constants come last


@pytest.mark.parametrize("sizes", [[4, 4, 3, 3], [7, 7], [2, 9, 3], [14]], ids=str)
@pytest.mark.parametrize("logits", [2**26, 16])
def test_the_batched_loss_equals_the_cpu_s(monkeypatch, logits, sizes):
    monkeypatch.setattr("ops_ascend.backends.in_batch_softmax.BATCHED_LOGITS", logits)
    monkeypatch.setattr("ops_ascend.backends.ascend.equal_groups.MAX_LOGITS", logits)
    inputs, results = [torch.randn(14, 4), torch.randn(14, 4), torch.rand(14) + 0.5], []
    for device in ("cpu", "npu"):
        users, items, logit_scale = (x.to(device, copy=True) for x in inputs)
        loss = losses.sampled_softmax(users.requires_grad_(), items.requires_grad_(), 0.2, sizes, logit_scale)
        results.append([x.cpu() for x in (loss, *torch.autograd.grad(3 * loss, [users, items]))])
    assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["lightgcn", "herec", "chebycf", "lightgcn_filtered", "lightgcn_sequential", "outside ranking"]
)
def test_a_run_answers_as_on_the_cpu(name, tmp_path):
    train_on("cpu", name, tmp_path / "run", "train.epochs=1")
    history = None if name == "herec" else {"user": ["new", 1], "item": [3, 4]}
    with simulator.watch(simulator.Audit()) as audit:
        runs = [trainer.load_run(tmp_path / "run", device) for device in ("cpu", "npu_sim")]
        for ask in (
            lambda run: run.recommend([1, "new", 2], 3, history=history, items=range(9), exclude=[(2, 0)]),
            lambda run: run.similar(k=2),
            lambda run: run.score([(1, 2), (3, 4)]),
        ):
            assert_frame_equal(*map(ask, runs), atol=1e-4)
    assert audit.fallbacks() == audit.on_ai_cpu == audit.wasteful == {}
    if history and name != "chebycf":
        assert (
            trainer.refit(tmp_path / "run", "warm=true", "device=npu_sim", f"run_dir={tmp_path / 'new'}")["epochs"] == 1
        )


def test_a_host_copy_holds_until_its_tensor_changes():
    x = with_host_copy(torch.ones(2, 3, device="npu")[0], copy := torch.ones(3))
    assert host_copy(x) is copy and host_copy(x + 1) is None
    x[0] = 2
    assert host_copy(x) is None


def test_a_simulated_run_resumes(tmp_path):
    train_on("npu_sim", "gcn", tmp_path, "train.epochs=1")
    assert trainer.resume(tmp_path, epochs=2)["epochs"] == 2


def test_the_rules_of_the_device():
    x = torch.ones(2, 3, device="npu")
    g = ops.Graph.from_edges([0], [1], 2, 2)
    assert torch.empty(3, device="npu").cpu().isnan().all()
    with pytest.raises(RuntimeError, match="found one on the cpu"):
        x + torch.ones(2, 3)
    with pytest.raises(ValueError, match="lhs is on npu"):
        ops.gspmm(g, "copy_lhs", "sum", x)
    with pytest.raises(TypeError, match="float64"):
        ops.gspmm(g.to("npu"), "copy_lhs", "sum", x.double())
    with pytest.raises(RuntimeError, match="empty grid"):
        torch.npu.interpret(None, 0, (), {})


def test_the_audit_sees_fallbacks_and_waits():
    x = torch.rand(3, 2, device="npu", requires_grad=True)
    with simulator.watch(simulator.Audit()) as audit:
        total = torch.pdist(x).sum()
        total.backward()
        total.item(), x.cpu(), torch.ones(2).to("npu")
    assert audit.fallbacks() == {"_pdist_backward": ["2.7.1", "2.13.0"]}
    assert audit.waits == {"item": 1, "copy to the host": 1, "blocking copy to the device": 1}
    ids = torch.arange(3, device="npu")
    with simulator.watch(simulator.Audit()) as audit:
        (
            torch.searchsorted(ids, ids.sort().values),
            x.detach().view(2, 3).sort(),
            x.detach().index_add(0, ids, x.detach()),
        )
    assert (audit.on_ai_cpu, audit.unordered, audit.enqueued) == ({"searchsorted": 1, "sort": 1}, {"index_add": 1}, 4)


@pytest.mark.parametrize(
    ("call", "slow", "wasteful"),
    [
        (lambda ids: ids.cumsum(0), "cumsum", None),
        (lambda ids: ids.int().cumsum(0), "cumsum", None),
        (lambda ids: ids.int().cumsum(0, dtype=torch.int32), None, None),
        (lambda ids: ids.float().cumsum(0), None, None),
        (lambda ids: ids.clone().index_add_(0, ids, ids), "index_add", None),
        (lambda ids: ids.int().index_add_(0, ids, ids.int()), None, None),
        (lambda ids: ids.float().index_fill_(0, ids, 1), None, "index_fill"),
        (lambda ids: ids.float().index_fill(0, ids, 1), None, "index_fill"),
        (lambda ids: assign(ids.float(), ids, 1), None, None),
    ],
)
def test_the_audit_sees_costly_operators(call, slow, wasteful):
    ids = torch.arange(3, device="npu")
    with simulator.watch(simulator.Audit()) as audit:
        call(ids)
    assert (next(iter(audit.on_ai_cpu), None), next(iter(audit.wasteful), None)) == (slow, wasteful)


def test_autocast_pinned_memory_and_the_current_device():
    x = torch.ones(2, 2, device="npu", requires_grad=True)
    with torch.autocast("npu"):
        product = x @ x
        assert (product.dtype, product.softmax(1).dtype, (product + x).dtype) == (torch.half, torch.float, torch.float)
    assert torch.autograd.grad(product.sum(), x)[0].tolist() == [[4, 4], [4, 4]]
    pinned = torch.ones(2).pin_memory()
    assert pinned.is_pinned() and pinned[1:].is_pinned() and not pinned.clone().is_pinned()
    torch.npu.set_device("npu:0")
    with pytest.raises(RuntimeError, match="only npu:0"):
        torch.npu.set_device(1)


@pytest.mark.parametrize("kind", ["GRUCell", "LSTMCell", "GRU"])
def test_recurrent_layers_equal_the_cpu_s(kind):
    layer, x, results = getattr(torch.nn, kind)(3, 2), torch.randn(4, 3), []
    for device in ("cpu", "npu"):
        own = copy.deepcopy(layer).to(device)
        out = own(x.to(device))[0]
        results.append([y.cpu() for y in (out, *torch.autograd.grad(out.sum(), list(own.parameters())))])
    assert_close(*results)


def test_a_relational_layer_s_launches_do_not_grow_with_the_types():
    counts, g = set(), ops.Graph(torch.arange(12) % 4, torch.arange(12) % 3).to("npu")
    for types in (1, 6):
        edges = ops.TypedEdges(g, torch.arange(12) % types, types)
        with simulator.watch(simulator.Audit()) as audit:
            ops.relational_aggregate(edges, torch.ones(4, 2, device="npu"), torch.ones(types, 2, 2, device="npu"))
        counts.add(audit.launches)
    assert counts == {2}


def test_a_loaded_lightgcn_builds_few_kernels_and_knows_them_ahead(monkeypatch):
    from ops_ascend.backends.ascend import building, launch

    monkeypatch.setattr(building, "built", {})
    operators = set(LightGCN.operators) - LightGCN.unused_operators({})
    calls = [functools.partial(selfcheck.run, case, simulator.enable()) for case in selfcheck.cases_for(operators, 64)]
    made = set()

    def note(kernel, programs, args, constants):
        made.add(launch.Launch(kernel, None, args, constants).specialisation())

    with mock.patch.object(torch.npu, "interpret", note):
        ahead = {x.specialisation() for x in building.unbuilt(calls)}
        assert not made
        for call in calls:
            call()
    assert made == ahead and len(ahead) <= 14


def test_kernels_are_built_side_by_side_after_the_first(monkeypatch):
    from ops_ascend.backends.ascend import building, launch

    def warmup(number, grid):
        """The first must be alone, and the next two can only pass together. The last does not compile."""
        started.append(number)
        if number in (1, 2):
            together.wait(20)
        elif number == 0:
            time.sleep(0.1)
            assert started == [0]
        return mock.MagicMock() if number < 3 else 1 / 0

    started, together = [], threading.Barrier(2)
    monkeypatch.setattr(launch, "built", {})
    monkeypatch.setattr(npu, "is_simulated", lambda _: False)
    monkeypatch.setattr(building.os, "cpu_count", lambda: 2)
    monkeypatch.setattr(torch.npu, "device", contextlib.nullcontext, raising=False)
    launches = [
        launch.Launch(mock.MagicMock(warmup=warmup, fn=lambda: 0), simulator.enable(), (n,), {}) for n in range(4)
    ]
    assert len(list(building.build(launches))) == 4
    assert set(launch.built) == {x.specialisation() for x in launches[:3]}
