"""A second fit, on the validation rows too."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from gnn_ascend.log import log
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.reporting.board import Board
from trainer.storage.position import Position
from trainer.storage.tensor_file import read_note
from trainer.training.building import new_task
from trainer.training.loop import Loop
from trainer.training.state import State


def _can_continue(checkpoint: Path, epochs: int, chosen: dict[str, Any]) -> bool:
    if not checkpoint.exists():
        return False
    position = Position.from_note(read_note(checkpoint), checkpoint)
    return position.epoch <= epochs and position.chosen == chosen


def fit_with_validation(first: Loop, chosen: dict[str, Any]) -> Task:
    """Train anew on the training and validation rows, with the epochs and the settings that `first` has chosen.

    No epoch depends on how many follow, so its checkpoint also serves an extended run that chooses the same settings.
    """
    config, position, folder, world = first.config, first.state.position, first.folder, first.world
    epochs = position.best_epoch or position.epoch
    log.info(f"Training again with the validation rows too{f', for {epochs} epochs' * bool(epochs)}")
    first.state.release()
    schedule = replace(config.train, epochs=max(epochs, 1), patience=None)
    config = replace(config, model=config.model | chosen, train=schedule, profile=False)
    checkpoint = folder.final_checkpoint
    begun = world.decide(_can_continue(checkpoint, epochs, chosen))
    state = State(new_task(problem_of(config), folder.data_with_validation(), world, not begun), schedule)
    loop = Loop(config, state, folder, Board(None, 1), first.simulation)
    loop.checkpoint = checkpoint
    if begun:
        state.load(checkpoint)
    else:
        state.position.chosen = chosen
        loop.prepare()
    loop.fit()
    for phase, seconds in state.position.seconds.items():
        position.seconds[phase] += seconds
    return state.task
