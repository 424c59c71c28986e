"""python -m trainer.compare runs=[A,B] [eval.ks=[10,50]] [device=auto]

Measure two finished recommenders on their test split, which must be the same. For each metric, print the difference
A - B with its 95% interval over users. Neither run's folder is changed.

  runs=[A,B]        the two runs' folders
  eval.ks=[10,50]   the cut-offs of ranking metrics; by default the first run's"""

from __future__ import annotations

from dataclasses import dataclass, field

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.cli.command import run_command
from trainer.cli.overrides import parse_command_line


@dataclass
class Cutoffs:
    """The one setting under `eval` that `python -m trainer.compare` may change. None keeps the first run's value."""

    ks: list[int] | None = None


@dataclass
class Arguments:
    """The command line of `python -m trainer.compare`.

    Attributes:
        runs: The two runs' folders.
        eval: The cut-offs to use in the place of the first run's.
        device: Where to compute, such as "auto", "cpu" or "npu".
    """

    runs: list[str]
    eval: Cutoffs = field(default_factory=Cutoffs)
    device: str = "auto"


def main() -> None:
    """Compare the two runs that the command line names, and print a line for each metric."""
    args = parse_command_line(Arguments, __doc__)
    if len(args.runs) != 2:
        raise InputError(f"runs must name two run folders, as in runs=[A,B]; got {len(args.runs)}")
    from trainer.comparison import compare_runs  # slow to import, so --help comes first
    from trainer.config.settings import is_lower_better

    run_a, run_b = args.runs
    table = compare_runs(run_a, run_b, args.eval.ks, args.device)
    lines = [f"A: {run_a}", f"B: {run_b}", "", f"{'':16}{'A':>10}{'B':>10}{'A - B':>10}{'95% interval':>22}"]
    for metric, a, b, difference, low, high in table.itertuples(index=False):
        line = f"{metric:16}{a:10.4f}{b:10.4f}{difference:+10.4f}{f'{low:+.4f} to {high:+.4f}':>22}"
        if low > 0 or high < 0:
            a_is_better = (difference < 0) == (metric == "mse" or is_lower_better(metric))
            line += f"  {'A' if a_is_better else 'B'} is better"
        lines.append(line)
    log.info("\n".join(lines))


if __name__ == "__main__":
    run_command(main)
