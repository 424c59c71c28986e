"""Run every parity case on the simulated NPU, and record its launches. The device is process-wide, hence a script.

python interpret.py REPORT.json
"""

import json
import sys
from pathlib import Path

import torch

from ops_ascend import simulator
from ops_ascend.verify import parity
from tests.ops_ascend.gate.inputs import all_cases


def main(report):
    device, launches = simulator.enable(), {}

    def record(kernel, programs, args, constants):
        def describe(x):
            if not isinstance(x, torch.Tensor):
                return x
            return {"dtype": str(x.dtype).removeprefix("torch."), "misaligned": x.host.data_ptr() % 16}

        module = "kernels." + kernel.fn.__module__.rpartition(".")[2]
        launch = {"module": module, "kernel": kernel.fn.__name__, "programs": programs, "constants": constants}
        launch["args"] = [describe(x) for x in args]
        launches[json.dumps(launch)] = launch

    torch.npu.listeners.append(record)
    with simulator.watch(simulator.Audit()) as audit:
        results = {name: parity.mismatch(case, device) for name, case in all_cases()}
    found = {"mismatches": results, "launches": list(launches.values()), "fallbacks": audit.fallbacks()}
    Path(report).write_text(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1])
