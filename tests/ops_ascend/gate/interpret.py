"""Run the parity cases from the IR that Huawei's compiler makes. The simulated device is process-wide, hence a script.

python -m tests.ops_ascend.gate.interpret REPORT.json FOLDER compiled    compare their results with the reference
python -m tests.ops_ascend.gate.interpret REPORT.json FOLDER priced      price that IR in modelled cycles instead

Compiled kernels are kept in FOLDER.
"""

import contextlib
import gc
import json
import math
import sys
from pathlib import Path
from unittest import mock

import torch

from ops_ascend import simulator
from ops_ascend.backends.interception import intercepting
from ops_ascend.verify import kernel_check, kernel_results
from tests.ops_ascend.gate import prices
from tests.ops_ascend.gate.chip import OTHER_CHIPS, Chip
from tests.ops_ascend.gate.inputs import cases_in_every_shape, cases_with_several_tasks, problems
from tests.ops_ascend.gate.launches import kernels_built_for, on_few_cores, tasks_of_programs


def false_alarm(message):
    raise AssertionError(message)


def audited(device, chip):
    # The cases go through the check of a run too, which must raise no alarm on any of them.
    check = kernel_check.KernelCheck(device, warn=false_alarm)
    check.compares_every_call = True
    kernel_check.MAX_REPEATS = math.inf
    with simulator.watch(simulator.Audit()) as audit, intercepting(check):
        found = {"problems": problems(device, cases_in_every_shape())}
    most_tasks = {}  # by case: the most tasks that all programs of one launch had

    def counting(kernel, programs, args, constants):
        if kernel.fn.__name__ == "reduce_slices":
            most_tasks[name] = max(most_tasks.get(name, 0), min(tasks_of_programs(kernel, programs, args, constants)))
        chip.launch(kernel, programs, args, constants)

    torch.npu.interpret = counting
    as_if_too_large = mock.patch.multiple(kernel_results, MAX_MESSAGE_VALUES=2**14, MAX_EDGE_VALUES=2**12, MIN_ROWS=8)
    with on_few_cores(), as_if_too_large, intercepting(check):
        for name, order, case in cases_with_several_tasks():
            found["problems"] |= problems(device, [(name, order, case)])
    found["tasks"] = most_tasks
    return found | {"fallbacks": audit.fallbacks(), "wasteful": audit.wasteful, "on_ai_cpu": audit.on_ai_cpu}


def priced(chip):
    found = {"prices": prices.measure(chip)}
    launches = kernels_built_for("model=lightgcn", "dataset=gowalla")
    found["gowalla's kernels"] = len(launches)
    found["on other chips"] = {name: [chip.lower_for(name, launch) for launch in launches] for name in OTHER_CHIPS}
    return found


def main(report, folder, mode):
    device = simulator.enable()
    gc.freeze()  # or each collection would search the libraries' objects
    with contextlib.closing(Chip(folder)) as chip:
        torch.npu.interpret = chip.launch
        found = priced(chip) if mode == "priced" else audited(device, chip)
    found["variants"] = [variant | {"ir": None} for variant in chip.variants.values()]
    gc.unfreeze()  # or Triton would report leaks at the exit
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
