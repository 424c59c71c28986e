"""`python -m ops_ascend.doctor`: versions, then every operator against the reference, as a report for a bug."""

from __future__ import annotations

import argparse
import platform
import statistics
import time

import torch

from ops_ascend.backends.choice import backend_name, use_backend
from ops_ascend.install import Unavailable, triton_clash
from ops_ascend.runtime import devices, npu
from ops_ascend.verify import parity


def _milliseconds(case: parity.Case, device: torch.device) -> float:
    run, times = case.on(device), []
    for _ in range(4):
        start = time.perf_counter()
        run()
        devices.synchronize(device)
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times[1:])


def _check(case: parity.Case, device: torch.device, timed: bool) -> tuple[bool, str]:
    try:
        if problem := parity.mismatch(case, device):
            return False, f"WRONG  {problem}"
        if not timed:
            return True, "ok"
        ours = _milliseconds(case, device)
        with use_backend("reference"):
            return True, f"ok  {ours:9.2f} ms {_milliseconds(case, device):9.2f} ms"
    except Exception as error:  # the report goes on to the other operators
        return False, f"FAILED  {type(error).__name__}: {error}"


def _check_operators(device: torch.device) -> int:
    """Print a line per case, and return how many are wrong."""
    simulated, wrong = npu.is_simulated(device), 0
    sizes = (24, 200) if simulated else (4000, 80_000)
    rounds = [(sizes, 64, torch.float32, not simulated)]
    if device.type != "cpu" and not simulated:
        rounds += [((24, 200), width, torch.float32, False) for width in (1, 100, 1100)]
        rounds += [((24, 200), 64, dtype, False) for dtype in (torch.float16, torch.bfloat16)]
    for (nodes, edges), width, dtype, timed in rounds:
        print(f"\n{nodes:,} nodes, {edges:,} edges, width {width}, {dtype}; forward and backward")
        if timed:
            print(f"  {'':34}{backend_name(device):>12} {'plain torch':>12}")
        for case in parity.cases(parity.hub_graph(nodes, edges), width, dtype):
            right, verdict = _check(case, device, timed)
            wrong += not right
            print(f"  {case.name:30}{verdict}", flush=True)
    return wrong


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m ops_ascend.doctor", description=__doc__)
    parser.add_argument("device", nargs="?", default="auto", help="auto, cpu, npu, npu:N, cuda, cuda:N or npu_sim")
    name = parser.parse_args(argv).device.removeprefix("device=")
    try:
        device, problems = devices.choose(name), []
    except Unavailable as error:
        device, problems = torch.device("cpu"), [str(error)]
    facts = devices.describe(device)
    heading = {"system": platform.platform(), "device": devices.label(device), "backend": backend_name(device)}
    for key, value in {**heading, "threads": torch.get_num_threads(), **facts}.items():
        print(f"{key:15}{value}")
    if clash := triton_clash():
        problems.append(clash)
    if "torch_npu" in facts:
        known = (
            "they pair" if facts.get("cann") in npu.PAIRS else "torch and torch_npu pair; this CANN is not in our table"
        )
        print(f"{'versions':15}{npu.pairing_problem(facts) or known}")
    if device.type == "cpu":
        needs = npu.missing_for_device() + npu.missing_for_kernels()
        print("\nThis checks the CPU back end." + " For an NPU:" * bool(needs), *needs, sep="\n  - ")
    if wrong := _check_operators(device):
        problems.append(f"{wrong} checks failed. Train with backend=reference, and send us this report.")
    print("", *problems or ["Every operator agrees with the reference."], sep="\n")
    return 1 if problems else 0
