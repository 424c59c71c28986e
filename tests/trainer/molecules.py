"""Small made-up molecules for the tests of whole graphs."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from gnn_ascend.data.own_graphs import OwnGraphs


def molecules(seed=0, count=60):
    """Return the three tables of chains of atoms. A chain is "rigid" if one of its bonds is double."""
    random = np.random.default_rng(seed)
    sizes = random.integers(3, 7, count)
    graph = np.arange(count).repeat(sizes)
    nodes = pd.DataFrame({"node": range(len(graph)), "graph": graph, "element": random.choice(list("CNO"), len(graph))})
    nodes["charge"] = random.normal(size=len(graph)).round(2)
    src = np.flatnonzero(graph[1:] == graph[:-1])
    is_rigid = np.arange(count) % 2 == 0
    is_first_bond = np.diff(graph[src], prepend=-1) > 0
    bonds = np.where(is_first_bond & is_rigid[graph[src]], "double", "single")
    graphs = pd.DataFrame({"graph": range(count), "label": np.where(is_rigid, "rigid", "soft")})
    graphs["split"] = np.array(["train", "train", "train", "valid", "test"])[np.arange(count) % 5]
    return {"graphs": graphs, "nodes": nodes, "edges": pd.DataFrame({"src": src, "dst": src + 1, "bond": bonds})}


@dataclass(kw_only=True)
class Molecules(OwnGraphs):
    """Twenty molecules with any type of target, and perhaps without features."""

    bare: bool = False

    def load(self, request):
        tables = molecules(count=20)
        if self.target == "number":
            tables["graphs"]["label"] = 1.5 * tables["nodes"].groupby("graph").size()
        if self.target == "labels":
            tables["graphs"]["label"] = ["1,0,nan", "0,nan,1", "1,1,0", "nan,1,1"] * 5
        if self.bare:
            tables |= {"nodes": tables["nodes"][["node", "graph"]], "edges": tables["edges"][["src", "dst"]]}
        return replace(super().load(replace(request, tables=tables)), id_types={})  # ids as text, as from a file
