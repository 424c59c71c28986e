"""Released module paths that now lie in a folder. Each is the same module under both names, so pickles open too."""

import importlib
import sys

MOVED = {
    "graph": ("adjacency",),
    "runtime": ("devices", "dgl_import", "npu", "transfer"),
    "verify": ("parity", "selfcheck"),
    "operators": (
        "blocks", "convolution", "distance", "ids", "sampling", "sddmm", "segment", "skipgram", "softmax", "spmm",
        "structure", "walks",
    ),
}  # fmt: skip

for folder, names in MOVED.items():
    for name in names:
        module = sys.modules[f"ops_ascend.{name}"] = importlib.import_module(f"ops_ascend.{folder}.{name}")
        setattr(sys.modules["ops_ascend"], name, module)
