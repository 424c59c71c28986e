"""What `make test-arm` runs under qemu, in one process: a child would not be emulated."""

import sys
import tempfile

import torch

import trainer
from ops_ascend import parity


def main():
    cases = [*parity.cases(parity.hub_graph(300, 20_000), 64), *parity.cases(parity.hub_graph(24, 200), 7)]
    wrong = 0
    for case in cases:
        problem = parity.mismatch(case, torch.device("cpu"))
        print(f"{case.name:40}{problem or 'ok'}", flush=True)
        wrong += problem is not None
    with tempfile.TemporaryDirectory() as folder:
        result = trainer.train(trainer.configure(f"run_dir={folder}/run", "device=cpu"))
    if wrong or result["test"]["ndcg@20"] <= result["baseline"]["ndcg@20"]:
        sys.exit(f"{wrong} cases are wrong; the toy run has {result['test']} against {result['baseline']}")
    print(f"All {len(cases)} cases agree with the reference, and the toy run beats its baseline.")


if __name__ == "__main__":
    main()
