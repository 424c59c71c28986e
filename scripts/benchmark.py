"""python scripts/benchmark.py [only=GROUP,GROUP] [device=cpu]

Measure each speed target beside its peer, in one run, after checking that their results agree.
Real data comes from GNN_ASCEND_DATA. Run it on an idle machine.

Groups: lightgcn, gowalla, ranking, filters, widths, operators, layers, pyg, sage, links, gat, rgcn, apply, million,
herec, files, scale, memory, hundred_million, ranks, sweeps, search, serving.
On device=npu and device=cuda the groups are lightgcn, gowalla, ranking and operators, and plain torch is the peer."""

from __future__ import annotations

import sys
import warnings
from dataclasses import dataclass

from trainer.cli.command import run_command
from trainer.cli.overrides import arguments


@dataclass
class Arguments:
    only: str | None = None
    device: str = "cpu"


def main() -> None:
    given = arguments(Arguments, __doc__) if sys.argv[1:] else Arguments()
    import torch

    warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
    from benchmarks import commands, herec, lightgcn, operators, pyg, ranking, sage, scaling, serving, typed, widths

    from gnn_ascend.errors import InputError, require_choice
    from ops_ascend import devices
    from trainer.parallel.world import choose_device

    if given.device == "npu_sim":
        raise InputError("a simulated device has no speed to measure")
    device = choose_device(given.device, "auto")
    groups = {"lightgcn": lightgcn.rows, "gowalla": commands.gowalla, "operators": operators.rows}
    groups["ranking"] = ranking.rows
    if device.type == "cpu":
        groups |= {"layers": operators.layers, "sage": sage.computers, "million": sage.million, "herec": herec.rows}
        groups |= {"files": commands.files, "scale": commands.scale, "serving": serving.rows}
        groups |= {x.__name__: x for x in (scaling.memory, scaling.hundred_million, scaling.ranks, scaling.sweeps)}
        groups |= {
            "filters": commands.filters,
            "search": scaling.search,
            "links": sage.links,
            "gat": sage.gat,
            "pyg": pyg.rows,
            "rgcn": typed.rgcn,
            "apply": sage.apply,
            "widths": widths.rows,
        }
    chosen = given.only.split(",") if given.only else list(groups)
    for name in chosen:
        require_choice("only", name, groups)
    print(f"{device}, {torch.get_num_threads()} threads: {devices.describe(device)}\n")
    print("| What | Ours | Peer | Ratio | Target |\n|---|---|---|---|---|")
    for name in chosen:
        for row in groups[name](device):
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    run_command(main)
