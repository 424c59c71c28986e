"""Ways to see and to change the launches on the simulated NPU."""

import contextlib
import functools
import hashlib
import os
import tempfile
from dataclasses import replace
from unittest import mock

import numpy as np
import torch

import trainer
from ops_ascend import npu, simulator
from ops_ascend.simulator import audit
from ops_ascend.verify import selfcheck
from tests.support import ROOT
from tests.trainer.contract import MODELS
from trainer.parallel.world import World
from trainer.problems.registry import problem_of
from trainer.training.precompile import precompile_kernels
from trainer.training.prepared import load_data


@contextlib.contextmanager
def listening(listener):
    torch.npu.listeners.append(listener)
    try:
        yield
    finally:
        torch.npu.listeners.remove(listener)


@contextlib.contextmanager
def spoiling(kernels, is_due=lambda out: True):
    """Plant a fault in the named kernels: their results are 10% too large, in the launches that are due."""
    interpret = torch.npu.interpret

    def faulty(kernel, programs, args, constants):
        interpret(kernel, programs, args, constants)
        out = args[kernel.arg_names.index("out")]
        if kernel.fn.__name__ in kernels and is_due(out):
            out.host.mul_(1.1)

    with mock.patch.object(torch.npu, "interpret", faulty):
        yield


@contextlib.contextmanager
def on_few_cores(cores=2):
    """A small graph then gives each program several tasks. Graphs that are on the device already keep their plans."""
    from ops_ascend.backends.ascend import sizes

    sizes.most_programs.cache_clear()
    try:
        with mock.patch.object(npu, "SIMULATED_CORES", cores):
            yield
    finally:
        sizes.most_programs.cache_clear()


def tasks_of_programs(kernel, programs, args, constants):
    """Return the number of tasks that each program has in a launch of `reduce_slices`."""
    named = dict(zip(kernel.arg_names, args, strict=False))
    if named["bounds"] is not None:
        return named["bounds"].host.diff().tolist()
    num_tasks = -(-named["num_rows"] // constants["TILE"])
    return [len(tasks) for tasks in np.array_split(range(num_tasks), programs)]


@contextlib.contextmanager
def compiling_ahead():
    """Let the simulated NPU build kernels ahead as a real one does. Gives the list of the launches that it builds."""
    from ops_ascend.backends.ascend import building

    launches = []

    def build(unbuilt):
        launches.extend(unbuilt)
        yield

    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, TRITON_CACHE_DIR=cache),
        mock.patch.object(selfcheck, "compiles_kernels", lambda _: True),
        mock.patch.multiple(building, build=build, built={}),
    ):
        yield launches


@functools.cache
def config_of(name, *overrides):
    """The config of a line of `MODELS`. Composing one takes longer than many of these runs."""
    return trainer.configure(*MODELS[name], *overrides, config_dirs=[ROOT / "examples/conf"])


def train_on(device, name, folder, *overrides, backend="auto"):
    return trainer.train(replace(config_of(name, *overrides), device=device, backend=backend, run_dir=str(folder)))


def kernels_built_for(*overrides):
    """Return the launches whose kernels a real NPU would build before that run's first step."""
    config = trainer.configure(*overrides)
    with compiling_ahead() as launches:
        precompile_kernels(problem_of(config), load_data(config, {}), World(simulator.enable()))
    return launches


@functools.cache
def speed_up_the_interpreter():
    """Spare this process's simulated NPU the work that it has done before. No result changes."""
    from triton.runtime import interpreter

    torch.npu.interpret = _remembering(torch.npu.interpret)
    # Most of the interpreter's time goes into working out types, which depend only on other types.
    interpreter._get_np_dtype = _by_name(interpreter._get_np_dtype)
    semantic = interpreter.interpreter_semantic
    semantic.computation_type_impl = functools.cache(semantic.computation_type_impl)
    block_type = interpreter.tl.block_type
    block_type.__init__ = _copying_earlier_blocks(block_type.__init__)


def _by_name(function):
    """Cache a function of one of Triton's types. Not all of those can be hashed."""
    results = {}

    def call(triton_type):
        if triton_type.name not in results:
            results[triton_type.name] = function(triton_type)
        return results[triton_type.name]

    return call


def _copying_earlier_blocks(initialise):
    attributes = {}

    def call(block, element_type, shape):
        key = (element_type.name, *map(int, shape))
        if key not in attributes:
            initialise(block, element_type, shape)
            attributes[key] = vars(block).copy()
        vars(block).update(attributes[key])

    return call


def _remembering(interpret):
    """Wrap the simulator's `interpret`, so that it interprets equal launches only once.

    A run propagates the same weights to validate, to test, to plot and to predict. The interpreter is deterministic.
    """
    results = {}

    def call(kernel, programs, args, constants):
        if programs < 1 or any(isinstance(x, torch.Tensor) and not hasattr(x, "host") for x in args):
            return interpret(kernel, programs, args, constants)  # which refuses it
        # A kernel may read past a tensor's end, so its whole storage counts.
        tensors = [x.host for x in args if isinstance(x, torch.Tensor)]
        with torch.utils._python_dispatch._disable_current_modes():
            memories = [torch.empty(0, dtype=torch.uint8).set_(x.untyped_storage()).numpy() for x in tensors]
        layout = [(x.dtype, x.storage_offset()) if isinstance(x, torch.Tensor) else x for x in args]
        contents = [hashlib.sha1(memory).digest() for memory in memories]
        key = (kernel.fn, programs, *constants.values(), *layout, *contents)
        if key not in results:
            interpret(kernel, programs, args, constants)
            is_changed = [hashlib.sha1(memory).digest() != old for memory, old in zip(memories, contents, strict=True)]
            results[key] = {index: memories[index].copy() for index in np.flatnonzero(is_changed)}
            return
        audit.record_launch()
        for listener in torch.npu.listeners:
            listener(kernel, programs, args, constants)
        for index, result in results[key].items():
            memories[index][:] = result

    return call
