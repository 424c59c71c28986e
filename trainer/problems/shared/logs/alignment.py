"""Align a refit's exported vectors with those of the run that it came from.

A refit's vectors lie along other axes, so without this its users' vectors would not suit an index of the old items.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from gnn_ascend.data.labels import index_of
from gnn_ascend.log import log
from trainer.problems.predictor import Predictor
from trainer.run_folder import RunFolder
from trainer.storage.tensor_file import save_tensors


def save_rotation(
    item_vectors: Tensor, item_ids: list[str], old_predictor: Predictor, old_run: RunFolder, new_run: RunFolder
) -> None:
    """Store, in `new_run`, the rotation that best maps its item vectors onto the old run's (orthogonal Procrustes).

    It is fitted on the items that both runs have. It applies to the exported vectors of users and items alike, so no
    score changes.

    Args:
        item_vectors: (num_items, dim) the new run's vectors of `item_ids`.
        old_predictor: the loaded old run, which has the old item vectors and ids.
        old_run, new_run: the folders of the old run and of the run that was retrained from it.
    """
    old_predictor.rotation = old_run.stored_rotation()
    old_index = index_of(old_predictor.ids["item"].names)
    old_rows = np.array([old_index.get(name, -1) for name in item_ids])
    is_shared = old_rows >= 0
    old_item_vectors = old_predictor.model.scorer().factors()[1]
    exported = old_predictor.rotate_vectors(old_item_vectors.float().cpu().numpy())
    targets = torch.from_numpy(exported[old_rows[is_shared]]).double()
    left, _, right = torch.linalg.svd(item_vectors.cpu()[torch.from_numpy(is_shared)].double().T @ targets)
    save_tensors(new_run.rotation, {"rotation": (left @ right).float()})
    log.detail(f"Exported vectors are turned to match those of {old_run.path}, by {len(targets):,} shared items")
