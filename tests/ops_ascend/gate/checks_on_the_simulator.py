"""The check of a run's first step, on the simulated NPU with planted faults. test_runs.py starts it."""

import contextlib
import copy
import logging
import pickle
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

import ops_ascend as ops
import trainer
from gnn_ascend.errors import InputError
from gnn_ascend.log import copied_to
from gnn_ascend.models import lightgcn
from ops_ascend import npu, parity, simulator
from ops_ascend.backends import shapes
from ops_ascend.simulator import tensor
from ops_ascend.verify import selfcheck, torch_check
from tests.ops_ascend.gate.launches import (
    compiling_ahead,
    listening,
    on_few_cores,
    speed_up_the_interpreter,
    spoiling,
    tasks_of_programs,
    train_on,
)
from trainer.run_folder import RunFolder

DEVICE = simulator.enable()
speed_up_the_interpreter()
ONE_STEP = ("train.epochs=1", "model.layers=1")


@pytest.fixture(autouse=True)
def _untuned(tmp_path, monkeypatch):
    monkeypatch.setenv("GNN_ASCEND_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(shapes, "_orders", {})


@pytest.fixture
def messages():
    """The log's messages, by level."""
    logged = {logging.DEBUG: [], logging.INFO: [], logging.WARNING: []}
    with copied_to(lambda level, text: logged[level].append(text)):
        yield logged


def weights_of(folder):
    return load_file(RunFolder(folder).weights)


@contextlib.contextmanager
def later_tasks_end_early():
    """A fault of `reduce_slices`: from a program's second task on, the last step of each task is lost."""
    interpret = torch.npu.interpret

    def faulty(kernel, programs, args, constants):
        if kernel.fn.__name__ == "reduce_slices":
            args = list(args)
            position = kernel.arg_names.index("tasks")
            tasks = args[position].cpu()
            is_later = torch.ones(len(tasks), dtype=torch.bool)
            is_later[args[position - 1].cpu()[:-1]] = False
            tasks[:, 3] -= is_later.long()
            args[position] = tasks.to(DEVICE)
        interpret(kernel, programs, tuple(args), constants)

    with mock.patch.object(torch.npu, "interpret", faulty):
        yield


def test_a_fault_from_a_program_s_second_task_on_is_found_and_avoided(tmp_path, messages):
    words = (*ONE_STEP, "dataset.users=70", "dataset.items=70", "dataset.edges=200", "dataset.valid=0")
    cpu = train_on("cpu", "lightgcn", tmp_path / "cpu", *words)
    tasks = []

    def count_tasks(kernel, *launch):
        if kernel.fn.__name__ == "reduce_slices":
            tasks.extend(tasks_of_programs(kernel, *launch))

    with on_few_cores(1), later_tasks_end_early(), listening(count_tasks):
        small_cases = selfcheck.cases_for(["propagate without the input"], 8)
        assert selfcheck.first_problem(small_cases[:1], DEVICE) is None and max(tasks) == 1
        simulated = train_on("npu_sim", "lightgcn", tmp_path / "simulated", *words)
    assert max(tasks) == 2
    (warning,) = [message for message in messages[logging.WARNING] if "fails its check" in message]
    assert "values differ" in warning and "'slices' for rows gives way" in warning
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=1e-5)
    shapes._orders.clear()  # as in the next process
    assert shapes.order_on(DEVICE)["rows"] == ("plain",)


def in_a_backward_pass():
    return torch._C._current_graph_task_id() != -1


@pytest.mark.parametrize(
    ("name", "words", "kernel", "is_due", "dropped"),
    [
        ("lightgcn", [], "reduce_slices", lambda _: in_a_backward_pass(), "'slices' for rows"),
        # The slices of bfloat16 that only this layout launches.
        ("lightgcn rows", ["model.half=true"], "reduce_slices", lambda out: out.itemsize == 2, "'slices' for rows"),
        ("lightgcn", [], "distance_tiles", lambda _: True, "'tiles' for pdist"),  # first launched after the epoch
        ("chebycf", ["model.order=1"], "reduce_slices", lambda _: True, "'slices' for rows"),  # it has no steps
    ],
)
def test_a_wrong_fast_kernel_gives_way(tmp_path, messages, name, words, kernel, is_due, dropped):
    words = [*words, *(ONE_STEP if name != "chebycf" else ())]
    with spoiling([kernel], is_due):
        simulated = train_on("npu_sim", name, tmp_path / "simulated", *words)
    assert sum(f"{dropped} gives way" in message for message in messages[logging.WARNING]) == 1
    cpu = train_on("cpu", name, tmp_path / "cpu", *words)
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=0.01 if "rows" in name else 1e-5)
    assert simulated["test"] == pytest.approx(cpu["test"], abs=0.02)


def test_a_run_stops_if_the_plain_kernel_is_wrong_too(tmp_path):
    with spoiling(["reduce_slices", "reduce_rows"]), pytest.raises(InputError, match="reduction.*backend=reference"):
        train_on("npu_sim", "lightgcn", tmp_path / "run", *ONE_STEP)
    assert shapes.order_on(DEVICE) == shapes.BY_MODEL and not RunFolder(tmp_path / "run").checkpoint.exists()


@contextlib.contextmanager
def with_torch_operators(replacement):
    """Run the simulated NPU's torch operators as `replacement(run, name, *args, **kwargs)`."""
    run_on_host = tensor._run_on_host

    def replaced(func, *args, **kwargs):
        return replacement(lambda *a, **k: run_on_host(func, *a, **k), func.overloadpacket.__name__, *args, **kwargs)

    with mock.patch.object(tensor, "_run_on_host", replaced):
        yield


@pytest.mark.parametrize(
    ("operator", "fault", "message"),
    [
        ("bmm", lambda run, *args, **kwargs: run(*args, **kwargs).mul_(1.002), "aten.bmm"),
        ("_softmax", lambda run, *args: run(*args).mul_(1.01), "aten._softmax"),
        # In the backward pass, the last row of the batch is left out.
        ("index_add_", lambda run, x, dim, ids, rows: run(x, dim, ids[:-1], rows[:-1]), "aten.index_add_"),
        ("_fused_adamw_", lambda run, *args, **kwargs: run(*args, **kwargs | {"beta2": 0.99}), "aten._fused_adamw_"),
        ("_fused_adamw_", lambda run, *args, lr, **kwargs: run(*args, lr=1.01 * lr, **kwargs), "aten._fused_adamw_"),
        ("topk", lambda run, x, k, dim, largest, *rest: run(x, k, dim, not largest, *rest), "A batch of top-k"),
    ],
)
def test_a_run_stops_if_an_operator_of_torch_is_wrong(tmp_path, operator, fault, message):
    def faulty(run, name, *args, **kwargs):
        is_due = name == operator and args[0][0].is_floating_point()
        return fault(run, *args, **kwargs) if is_due else run(*args, **kwargs)

    with with_torch_operators(faulty), pytest.raises(InputError, match=f"{message}.* fails its check on npu_sim"):
        train_on("npu_sim", "lightgcn", tmp_path, *ONE_STEP)


@pytest.mark.parametrize(
    ("name", "words"),
    [("simgcl", ["model.layers=1"]), ("gcn", ["model.dropout=0.5", "model.norm=batch", "model.layers=1"])],
)
def test_random_steps_raise_no_alarm_and_end_in_the_same_bits(tmp_path, monkeypatch, messages, name, words):
    """One run is unbroken and unchecked. The other builds its kernels ahead, and is checked when it resumes too."""
    with compiling_ahead() as launches:
        train_on("npu_sim", name, tmp_path / "checked", *words, "train.epochs=1")
    trainer.resume(tmp_path / "checked", epochs=2)
    assert launches and sum("The first step agrees" in message for message in messages[logging.INFO]) == 2
    assert not any("check" in message for message in messages[logging.WARNING])

    monkeypatch.setenv("GNN_ASCEND_SKIP_CHECK", "1")
    train_on("npu_sim", name, tmp_path / "unchecked", *words, "train.epochs=2")
    assert "not compared with the CPU" in "".join(messages[logging.WARNING])
    torch.testing.assert_close(weights_of(tmp_path / "checked"), weights_of(tmp_path / "unchecked"), rtol=0, atol=0)


def test_a_run_builds_ahead_the_kernels_that_it_launches_and_only_once(tmp_path):
    from ops_ascend.backends.ascend.launch import Launch

    def note(kernel, programs, args, constants):
        launched.add(Launch(kernel, DEVICE, args, constants).specialisation())

    launched = set()
    with compiling_ahead() as built, listening(note):
        train_on("npu_sim", "lightgcn", tmp_path / "first", "train.epochs=2")
        assert {launch.specialisation() for launch in built} == launched
        train_on("npu_sim", "lightgcn", tmp_path / "second", "train.epochs=1", "train.lr=0.1")
    assert len(built) == len(launched)


def test_an_npu_gathers_in_bfloat16_only_if_asked(tmp_path, monkeypatch):
    def dtypes_with(half):
        dtypes = set()
        with listening(lambda kernel, _, args, constants: dtypes.update(getattr(x, "dtype", None) for x in args)):
            train_on("npu_sim", "lightgcn", tmp_path / half, *ONE_STEP, f"model.half={half}")
        return dtypes

    monkeypatch.setattr(lightgcn, "MIN_VALUES_FOR_HALF", 0)
    assert torch.bfloat16 not in dtypes_with("null") and torch.bfloat16 in dtypes_with("true")


def as_on_an_older_chip(run, name, *args, **kwargs):
    """It has no bfloat16 and no fused Adam, and multiplies matrices in float16."""
    assert "fused" not in name and kwargs.get("dtype") != torch.bfloat16
    if name in ("mm", "bmm", "addmm", "mv"):
        args = [tensor.SimulatedTensor(x.host.half().float()) for x in args]
    return run(*args, **kwargs)


@pytest.mark.parametrize(("chip", "name"), [("Ascend910B", "lightgcn"), ("Ascend310P3", "gcn")])
def test_the_reference_back_end_trains_and_resumes_on_an_older_chip(tmp_path, monkeypatch, chip, name):
    cpu = train_on("cpu", name, tmp_path / "cpu", "train.epochs=2")
    monkeypatch.setattr(npu, "SIMULATED_CHIP", chip)
    monkeypatch.setattr(lightgcn, "MIN_VALUES_FOR_HALF", 0)
    with with_torch_operators(as_on_an_older_chip):
        train_on("npu_sim", name, tmp_path / "old", "train.epochs=1", backend="reference")
        simulated = trainer.resume(tmp_path / "old", epochs=2)
    assert simulated["loss"] == pytest.approx(cpu["loss"], abs=0.01)


def test_bfloat16_is_refused_on_an_older_chip(tmp_path, monkeypatch):
    monkeypatch.setattr(npu, "SIMULATED_CHIP", "Ascend910ProB")
    with pytest.raises(InputError, match="model.half=true needs bfloat16, which an Ascend910ProB"):
        train_on("npu_sim", "lightgcn", tmp_path, "model.half=true", backend="reference")
    with pytest.raises(ValueError, match="half needs bfloat16"):
        ops.propagate(ops.Graph([0], [0]).to("npu"), torch.ones(1, 2, device="npu"), 1, half=True)


def test_a_graph_s_kept_launches_serve_other_features_and_do_not_stop_a_copy():
    host = parity.hub_graph(10, 300)
    g = host.to("npu")
    for width, offset in ((7, 0), (7, 0), (7, 1), (16, 0), (16, 1)):  # an offset of one float is not aligned
        x = torch.randn(10 * width + offset)
        on_device = x.to("npu")[offset:].view(10, width)
        expected = ops.gspmm(host, "copy_lhs", "max", x[offset:].view(10, width))
        assert torch.equal(ops.gspmm(g, "copy_lhs", "max", on_device).cpu(), expected)
    kept = g._adjacency("dst").derived("launches", dict)
    assert len(kept) == 4 and copy.deepcopy(kept) == pickle.loads(pickle.dumps(kept)) == {}


def with_other_rounding(run, name, *args, **kwargs):
    """A device that is as exact as the CPU, but rounds differently: it computes in float64, and errs by an ulp."""
    is_computed = name.removesuffix("_") in torch_check.SUMS | torch_check.APPROXIMATED | {"mul", "div", "exp"}
    hosts = [getattr(x, "host", x) for x in args]
    result = None
    if is_computed and not kwargs and not name.endswith("_") and name != "native_batch_norm":
        result = run(*(x.double() if getattr(x, "dtype", None) == torch.float32 else x for x in hosts))
    if not isinstance(result, torch.Tensor) or result.dtype != torch.float64:
        return run(*args, **kwargs)
    return (result * (1 + 1e-7 * torch.randn(result.shape, generator=torch.Generator().manual_seed(0)))).float()


@pytest.mark.parametrize("name", ["herec", "gcn", "a number, on rich tables"])
def test_another_rounding_raises_no_alarm(tmp_path, messages, name):
    with with_torch_operators(with_other_rounding):
        train_on("npu_sim", name, tmp_path, "train.epochs=1", backend="reference")
    assert any("The first step agrees" in message for message in messages[logging.INFO])
