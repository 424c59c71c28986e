"""Run the parity cases on the simulated NPU. The device is process-wide, hence a script.

python -m tests.ops_ascend.gate.interpret REPORT.json             a few, in Triton's interpreter
python -m tests.ops_ascend.gate.interpret REPORT.json compiled    all, from the IR that Huawei's compiler makes
python -m tests.ops_ascend.gate.interpret REPORT.json priced      price that IR in modelled cycles instead
"""

import contextlib
import json
import sys
from pathlib import Path

import torch

from ops_ascend import simulator
from ops_ascend.backends import shapes
from ops_ascend.verify import selfcheck
from tests.ops_ascend.gate import prices
from tests.ops_ascend.gate.chip import Chip
from tests.ops_ascend.gate.inputs import cases_in_every_shape, interpreted_cases


def problems(device, cases):
    found = {}
    for name, order, case in cases:
        with shapes.trying(device, order):
            problem = selfcheck.first_problem([case], device)
        found[name] = problem and problem[1]
    return found


def audited(device):
    with simulator.watch(simulator.Audit()) as audit:
        found = {"problems": problems(device, cases_in_every_shape())}
    return found | {"fallbacks": audit.fallbacks(), "wasteful": audit.wasteful, "on_ai_cpu": audit.on_ai_cpu}


def main(report, mode=None):
    device = simulator.enable()
    if not mode:
        found = {"problems": problems(device, interpreted_cases())}
    else:
        with contextlib.closing(Chip()) as chip:
            torch.npu.interpret = chip.launch
            found = {"prices": prices.measure(chip)} if mode == "priced" else audited(device)
        found["variants"] = [variant | {"ir": None} for variant in chip.variants.values()]
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
