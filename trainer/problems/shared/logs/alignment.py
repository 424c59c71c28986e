"""A refit's vectors lie along other axes than the old run's, so new users' would not suit an index of old items."""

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
    """Store the rotation that best takes the shared items' vectors onto the old run's (orthogonal Procrustes).

    It applies to the exported vectors of users and items alike, so no score changes.
    """
    old_predictor.rotation = old_run.stored_rotation()
    old_index = index_of(old_predictor.ids["item"].names)
    old_rows = np.array([old_index.get(name, -1) for name in item_ids])
    is_shared = old_rows >= 0
    exported = old_predictor.turned(old_predictor.model.scorer().factors()[1].float().cpu().numpy())
    targets = torch.from_numpy(exported[old_rows[is_shared]]).double()
    left, _, right = torch.linalg.svd(item_vectors.cpu()[torch.from_numpy(is_shared)].double().T @ targets)
    save_tensors(new_run.rotation, {"rotation": (left @ right).float()})
    log.detail(f"Exported vectors are turned to match those of {old_run.path}, by {len(targets):,} shared items")
