"""Run every parity case on the simulated NPU. The device is process-wide, hence a script.

python -m tests.ops_ascend.gate.interpret REPORT.json             in Triton's interpreter
python -m tests.ops_ascend.gate.interpret REPORT.json compiled    from the IR that Huawei's compiler makes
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
from tests.ops_ascend.gate.inputs import cases_in_every_shape


def problems(device):
    found = {}
    for name, order, case in cases_in_every_shape():
        with shapes.trying(device, order):
            problem = selfcheck.first_problem([case], device)
        found[name] = problem and problem[1]
    return found


def main(report, mode=None):
    device = simulator.enable()
    if mode:
        with contextlib.closing(Chip()) as chip:
            torch.npu.interpret = chip.launch
            found = {"prices": prices.measure(chip)} if mode == "priced" else {"problems": problems(device)}
        found["variants"] = [variant | {"ir": None} for variant in chip.variants.values()]
    else:
        with simulator.watch(simulator.Audit()) as audit:
            found = {"problems": problems(device), "fallbacks": audit.fallbacks(), "wasteful": audit.wasteful}
        found["on_ai_cpu"] = audit.on_ai_cpu
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
