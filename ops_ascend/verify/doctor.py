"""`python -m ops_ascend.doctor`: versions, then every operator against the reference, as a report for a bug."""

from __future__ import annotations

import argparse
import platform
from functools import partial

import torch

from ops_ascend import devices, install, npu, parity
from ops_ascend.backends.choice import backend_name, use_backend
from ops_ascend.verify import selfcheck, tune

UNCHECKED = "UNCHECKED"
AT_EVERY_SIZE = ("gspmm mul sum", "gspmm copy_lhs max")  # each variant takes seconds to build


def _check(case: parity.Case, device: torch.device, timed: bool) -> tuple[bool, str]:
    """Whether the kernel is free of blame, and the verdict."""
    try:
        if problem := parity.mismatch(case, device):
            return False, f"WRONG  {problem}"
        if not timed:
            return True, "ok"
        ours = tune.milliseconds(case.on(device), device)
    except parity.ReferenceFailed as error:
        return True, f"{UNCHECKED}  {error}"
    except Exception as error:  # the report goes on to the other operators
        return False, f"FAILED  {type(error).__name__}: {error}"
    with use_backend("reference"):
        return True, f"ok  {ours:9.2f} ms {tune.peer_time(lambda: case.on(device), device)}"


def _check_operators(device: torch.device) -> list[str]:
    """Print a line per case, and return what is amiss."""
    simulated, wrong, unchecked = npu.is_simulated(device), 0, 0
    sizes = (24, 200) if simulated else (4000, 80_000)
    rounds = [(sizes, 64, torch.float32, not simulated)]
    if device.type != "cpu" and not simulated:
        rounds += [((24, 200), width, torch.float32, False) for width in (1, 100, 1100)]
        rounds += [((24, 200), 64, dtype, False) for dtype in (torch.float16, torch.bfloat16)]
    cases = [list(parity.cases(parity.hub_graph(*sizes), width, dtype)) for sizes, width, dtype, _ in rounds]
    cases[1:] = ([case for case in some if case.name in AT_EVERY_SIZE] for some in cases[1:])
    selfcheck.build_kernels([partial(selfcheck.run, case, device) for some in cases for case in some], device)
    for ((nodes, edges), width, dtype, timed), some in zip(rounds, cases, strict=True):
        print(f"\n{nodes:,} nodes, {edges:,} edges, width {width}, {dtype}; forward and backward")
        if timed:
            print(f"  {'':34}{backend_name(device):>12} {'plain torch':>12}")
        for case in some:
            right, verdict = _check(case, device, timed)
            wrong, unchecked = wrong + (not right), unchecked + verdict.startswith(UNCHECKED)
            print(f"  {case.name:30} {verdict}", flush=True)
    problems = [f"{wrong} checks failed. Train with backend=reference, and send us this report."] * bool(wrong)
    return problems + [f"{unchecked} cases could not be checked, as `reference` itself failed."] * bool(unchecked)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m ops_ascend.doctor", description=__doc__)
    parser.add_argument("device", nargs="?", default="auto", help="auto, cpu, npu, npu:N, cuda, cuda:N or npu_sim")
    parser.add_argument("--tune", action="store_true", help="time each shape of each kernel, and keep the fastest")
    given = parser.parse_args(argv)
    name = given.device.removeprefix("device=")
    try:
        device, problems = devices.choose(name), []
    except install.Unavailable as error:
        device, problems = torch.device("cpu"), [str(error)]
    facts = devices.describe(device)
    heading = {"system": platform.platform(), "device": devices.label(device), "backend": backend_name(device)}
    for key, value in {**heading, "threads": torch.get_num_threads(), **facts}.items():
        print(f"{key:15}{value}")
    cann = facts.get("cann") or install.cann_version()
    if cann and "cann" not in facts:
        print(f"{'cann':15}{cann}")
    mismatch = install.pairing_problem({**facts, "cann": cann or ""})
    if cann or mismatch:
        print(f"{'versions':15}{mismatch or 'none is known to clash'}")
    needs = npu.missing_for_device() + npu.missing_for_kernels() if device.type == "cpu" and not problems else []
    if device.type == "cpu":
        print("\nThis checks the CPU back end." + " For an NPU:" * bool(needs), *needs, sep="\n  - ")
    if needs or (cann and not problems):
        print(install.install_advice(cann))
    if given.tune and (device.type == "cpu" or npu.is_simulated(device)):
        problems.append(f"--tune needs an NPU or a GPU: {devices.label(device)} has no kernel shapes to time.")
    elif given.tune:
        problems += tune.tune(device)
    problems += _check_operators(device)
    print("", *problems or ["Every operator agrees with the reference."], sep="\n")
    return 1 if problems else 0
