"""python scripts/benchmark.py [only=GROUP,GROUP] [device=cpu]

Measure each speed target beside its peer, in one run, after checking that their results agree.
Real data comes from GNN_ASCEND_DATA. Run it on an idle machine.

Groups: lightgcn, gowalla, ranking, filters, widths, operators, layers, pyg, pyg_loader, sage, links, gat, rgcn, apply,
million, deep, products, herec, own_logs, files, scale, memory, hundred_million, timed_parquet, ranks, sweeps, search,
serving, few_queries, first_sums.
On device=npu and device=cuda the groups are lightgcn, gowalla, ranking and operators, and plain torch is the peer."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from benchmarks.command_line import chosen_names, read_options

from trainer.cli.command import run_command

# Whatever imports torch is imported inside the functions: `run_command` must first decide how torch loads.

Group = Callable[..., Iterator[Sequence[str]]]  # takes the device, and yields the cells of each row


@dataclass
class Arguments:
    """The command line of benchmark.py.

    Attributes:
        only: the benchmark groups to run, separated by commas. None is all that the device has.
        device: cpu, cuda or npu.
    """

    only: str | None = None
    device: str = "cpu"


def groups_for(device_type: str) -> dict[str, Group]:
    """Return the benchmarks that run on a type of device, such as "cpu", by their names on the command line.

    Each is a function that takes the device, and yields the text cells of each row of the results table.
    """
    from benchmarks import (
        commands,
        deep_sage,
        herec,
        lightgcn,
        operators,
        own_logs,
        pyg,
        pyg_loader,
        ranking,
        sage,
        scaling,
        serving,
        typed,
        widths,
    )

    on_any_device: dict[str, Group] = {
        "lightgcn": lightgcn.kernels,
        "gowalla": commands.gowalla,
        "operators": operators.sparse_operators,
        "ranking": ranking.top_k,
    }
    if device_type != "cpu":
        return on_any_device
    return {
        **on_any_device,
        "layers": operators.layers,
        "sage": sage.sampled_epoch,
        "million": sage.million_nodes,
        "herec": herec.stages,
        "files": commands.files,
        "scale": commands.scale,
        "serving": serving.recommendations,
        "memory": scaling.memory,
        "hundred_million": scaling.hundred_million,
        "ranks": scaling.two_ranks,
        "sweeps": scaling.sweeps,
        "filters": commands.filters,
        "search": scaling.search,
        "links": sage.links,
        "gat": sage.gat,
        "pyg": pyg.layers,
        "pyg_loader": pyg_loader.sampled_epoch,
        "rgcn": typed.rgcn,
        "apply": sage.predict_on_new_graph,
        "widths": widths.neighbour_sums,
        "first_sums": widths.first_sums,
        "few_queries": ranking.few_queries,
        "own_logs": own_logs.default_runs,
        "deep": deep_sage.whole_graph,
        "products": deep_sage.products,
        "timed_parquet": scaling.timed_parquet,
    }


def main() -> None:
    """Run the benchmark groups that the command line names, and print their results as a Markdown table."""
    options = read_options(Arguments, __doc__)
    import torch

    from gnn_ascend.errors import InputError
    from ops_ascend import devices
    from trainer.parallel.world import choose_device

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    if options.device == "npu_sim":
        raise InputError("a simulated device has no speed to measure")
    device = choose_device(options.device, "auto")
    groups = groups_for(device.type)
    names = chosen_names("only", options.only, groups) if options.only else list(groups)
    print(f"{device}, {torch.get_num_threads()} threads: {devices.describe(device)}\n")
    print("| What | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for name in names:
        for row in groups[name](device):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    run_command(main)
