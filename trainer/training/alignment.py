"""A refit's vectors lie along other axes than the old run's, so new users' would not suit an index of old items."""

from __future__ import annotations

import numpy as np
import torch

from gnn_ascend.data.interactions import Interactions
from gnn_ascend.data.labels import index_of
from gnn_ascend.log import log, printed
from trainer.parallel.world import World
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.run_folder import RunFolder
from trainer.storage.tensor_file import save_tensors


@torch.no_grad()
def align_vectors(task: Task, old: RunFolder, new: RunFolder) -> None:
    """Store the rotation that best takes the shared items onto the old ones (orthogonal Procrustes). No score changes.

    All ranks call it.
    """
    data, device = task.data, task.world.device
    if not isinstance(data, Interactions) or not (factors := task.model.eval().scorer().factors()):
        return
    if not task.world.is_main:
        return
    if not old.weights.exists():
        log.warning(f"{old.path} has gone, so this run's vectors cannot be turned to match its")
        return
    with printed(False):
        before = problem_of(old.model_config()).predictor(old, World(device))
    before.rotation = old.stored_rotation()
    index = index_of(before.ids["item"].names)
    rows = np.array([index.get(name, -1) for name in data.item_ids])
    exported = before.turned(before.model.scorer().factors()[1].float().cpu().numpy())
    theirs = torch.from_numpy(exported[rows[rows >= 0]]).double()
    left, _, right = torch.linalg.svd(factors[1].cpu()[rows >= 0].double().T @ theirs)
    save_tensors(new.rotation, {"rotation": (left @ right).float()})
    log.info(f"Exported vectors are turned to match those of {old.path}, by {len(theirs):,} shared items")
