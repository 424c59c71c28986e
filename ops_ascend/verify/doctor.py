"""`python -m ops_ascend.doctor`: a report of the installed versions and of every operator's check on a device."""

from __future__ import annotations

import argparse
import platform
from collections import Counter
from functools import partial
from typing import Literal, NamedTuple, get_args

import torch

from ops_ascend import devices, install, npu, parity
from ops_ascend.backends.choice import backend_name, use_backend
from ops_ascend.verify import selfcheck, tune

SMALL_GRAPH = (24, 200)  # nodes and edges
LARGE_GRAPH = (4000, 80_000)
# Only these cases are repeated at other widths and dtypes, since each kernel that this needs takes seconds to build.
REPEATED_CASES = ("gspmm mul sum", "gspmm copy_lhs max")
Outcome = Literal["passed", "failed", "unchecked"]  # "unchecked": the reference itself failed


class _Section(NamedTuple):
    """One part of the report: parity cases that share a graph, a width and a dtype."""

    title: str
    cases: list[parity.Case]
    timed: bool


def _section(graph_size: tuple[int, int], width: int, dtype: torch.dtype, timed: bool = False) -> _Section:
    num_nodes, num_edges = graph_size
    title = f"{num_nodes:,} nodes, {num_edges:,} edges, width {width}, {dtype}; forward and backward"
    cases = list(parity.cases(parity.hub_graph(num_nodes, num_edges), width, dtype))
    return _Section(title, cases, timed)


def _sections_for(device: torch.device) -> list[_Section]:
    """Choose what to check: every case once, and on a real accelerator a few again at other widths and dtypes."""
    if npu.is_simulated(device):  # it is slow, and its times would mean nothing
        return [_section(SMALL_GRAPH, 64, torch.float32)]
    sections = [_section(LARGE_GRAPH, 64, torch.float32, timed=True)]
    if device.type == "cpu":
        return sections
    sections.append(_Section("Several tasks for each core, width 64", parity.cases_that_fill_cores(64), timed=False))
    widths_and_dtypes = [(width, torch.float32) for width in (1, 100, 1100)]
    widths_and_dtypes += [(64, torch.float16), (64, torch.bfloat16)]
    for width, dtype in widths_and_dtypes:
        section = _section(SMALL_GRAPH, width, dtype)
        sections.append(section._replace(cases=[case for case in section.cases if case.name in REPEATED_CASES]))
    return sections


def _check_case(case: parity.Case, device: torch.device, timed: bool) -> tuple[Outcome, str]:
    """Compare one case with the reference, and time both if `timed`. Return the outcome and its text to print."""
    try:
        difference = parity.mismatch(case, device)
        if difference:
            return "failed", f"WRONG  {difference}"
        if not timed:
            return "passed", "ok"
        milliseconds = tune.milliseconds(case.on(device), device)
    except parity.ReferenceFailed as error:
        return "unchecked", f"UNCHECKED  {error}"
    except Exception as error:  # the report goes on to the other operators
        return "failed", f"FAILED  {type(error).__name__}: {error}"
    with use_backend("reference"):
        reference_time = tune.time_baseline(lambda: case.on(device), device)
    return "passed", f"ok  {milliseconds:9.2f} ms {reference_time}"


def _check_operators(device: torch.device) -> tuple[list[str], list[str]]:
    """Check the operators and print a line for each case.

    Returns:
        The problems, as messages for the user, and the lines of a summary: the counts, the times and the failures.
    """
    sections = _sections_for(device)
    calls = [partial(selfcheck.run, case, device) for section in sections for case in section.cases]
    selfcheck.build_kernels(calls, device)

    outcomes: Counter[Outcome] = Counter()
    summary = []
    for section in sections:
        heading = [section.title]
        if section.timed:
            heading.append(f"  {'':34}{backend_name(device):>12} {'plain torch':>12}")
        print("", *heading, sep="\n")
        notable_lines = []
        for case in section.cases:
            outcome, text = _check_case(case, device, section.timed)
            outcomes[outcome] += 1
            line = f"  {case.name:30} {text}"
            print(line, flush=True)
            if section.timed or outcome != "passed":
                notable_lines.append(line)
        if notable_lines:
            summary += heading + notable_lines
    counts = ", ".join(f"{outcomes[outcome]} {outcome}" for outcome in get_args(Outcome))

    problems = []
    if outcomes["failed"]:
        problems.append(f"{outcomes['failed']} checks failed. Train with backend=reference, and send us this report.")
    if outcomes["unchecked"]:
        problems.append(f"{outcomes['unchecked']} cases could not be checked, as `reference` itself failed.")
    return problems, [f"{'checks':15}{counts}", *summary]


def _describe_versions(device: torch.device) -> tuple[list[str], str | None]:
    """Return lines on the system, the device, the versions and any known clash among them, and CANN's version."""
    versions = devices.describe(device)
    cann = versions.get("cann") or install.cann_version()
    if cann:
        versions["cann"] = cann
    lines = {
        "system": platform.platform(),
        "device": devices.label(device),
        "backend": backend_name(device),
        "threads": torch.get_num_threads(),
        **versions,
    }
    clash = install.pairing_problem(versions)
    if clash:
        lines["versions"] = clash
    elif cann:
        lines["versions"] = "none is known to clash"
    return [f"{name:15}{value}" for name, value in lines.items()], cann


def _print_advice(device: torch.device, cann: str | None) -> None:
    """Print what an NPU would need if `device` is the CPU, and the commands that install the releases for `cann`."""
    missing = []
    if device.type == "cpu":
        missing = npu.missing_for_device() + npu.missing_for_kernels()
        heading = "\nThis checks the CPU back end."
        if missing:
            heading += " For an NPU:"
        print(heading, *missing, sep="\n  - ")
    if missing or cann:
        print(install.install_advice(cann))


def main(argv: list[str] | None = None) -> int:
    """Print the installed versions, and check every operator on a device against plain torch on the CPU.

    Args:
        argv: The command line, `[DEVICE] [--tune]`. None stands for the process's own. `--tune` first times the
            variants of each kernel, and stores which are fastest. It ends with one block of text for a report.

    Returns:
        The exit status: 1 if it found a problem, and else 0.
    """
    parser = argparse.ArgumentParser(prog="python -m ops_ascend.doctor", description=__doc__)
    parser.add_argument("device", nargs="?", default="auto", help="auto, cpu, npu, npu:N, cuda, cuda:N or npu_sim")
    parser.add_argument("--tune", action="store_true", help="time each shape of each kernel, and keep the fastest")
    options = parser.parse_args(argv)

    problems = []
    try:
        device = devices.choose(options.device.removeprefix("device="))  # the trainer's spelling works too
    except install.Unavailable as error:
        device = torch.device("cpu")
        problems.append(str(error))
    versions, cann = _describe_versions(device)
    print(*versions, sep="\n")
    if problems:  # the error says what is missing, and is printed at the end
        print("\nThis checks the CPU back end.")
    else:
        _print_advice(device, cann)

    tuning = tune.Tuning()
    if options.tune:
        if device.type == "cpu" or npu.is_simulated(device):
            problems.append(f"--tune needs an NPU or a GPU: {devices.label(device)} has no kernel shapes to time.")
        else:
            tuning = tune.tune(device)
    operator_problems, checks = _check_operators(device)
    problems += tuning.problems + operator_problems

    verdict = problems or ["Every operator agrees with the reference."]
    if options.tune:
        print("\nTo report on this device, paste the block below.")
        print("```text", *versions, *checks, *tuning.summary, *verdict, "```", sep="\n")  # a code block in Markdown
    else:
        print("", *verdict, sep="\n")
    return 1 if problems else 0
