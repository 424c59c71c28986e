"""The second fit of a run, which trains a new model on the training and the validation rows together."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from gnn_ascend.log import log
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.reporting.board import TensorBoardWriter
from trainer.storage.position import Position
from trainer.storage.tensor_file import read_note
from trainer.training.building import new_task
from trainer.training.loop import Loop
from trainer.training.state import State


def _can_continue(checkpoint: Path, epochs: int, chosen: dict[str, Any]) -> bool:
    """Return whether an earlier second fit left a checkpoint with these settings, and with no more epochs."""
    if not checkpoint.exists():
        return False
    position = Position.from_note(read_note(checkpoint), checkpoint)
    return position.epoch <= epochs and position.chosen == chosen


def fit_with_validation(first_fit: Loop, chosen: dict[str, Any]) -> Task:
    """Train a new model on the training and the validation rows, for the first fit's best number of epochs.

    The first fit's model is freed. No epoch depends on how many follow, so the second fit's checkpoint also serves an
    extended run that chooses the same settings.

    Args:
        first_fit: the loop that has trained without the validation rows.
        chosen: the settings that validation chose, by their keys under `model`.

    Returns:
        The task that holds the new model.
    """
    position = first_fit.state.position
    folder = first_fit.folder
    world = first_fit.world
    epochs = position.best_epoch or position.epoch
    message = "Training again with the validation rows too"
    if epochs:  # some models are fitted without epochs
        message += f", for {epochs} {'epoch' if epochs == 1 else 'epochs'}"
    log.info(message)
    first_fit.state.release()

    config = first_fit.config
    schedule = replace(config.train, epochs=max(epochs, 1), patience=None)
    config = replace(config, model=config.model | chosen, train=schedule, profile=False)
    checkpoint = folder.final_checkpoint
    resumes = world.broadcast(_can_continue(checkpoint, epochs, chosen))
    task = new_task(problem_of(config), folder.data_with_validation(), world, fresh=not resumes)
    state = State(task, schedule)
    silent_board = TensorBoardWriter(None, first_epoch=1)  # TensorBoard keeps the first fit's curves
    loop = Loop(config, state, folder, silent_board, first_fit.simulation)
    loop.checkpoint = checkpoint
    if resumes:
        state.load(checkpoint)
    else:
        state.position.chosen = chosen
        loop.prepare()
    loop.fit()
    for phase, seconds in state.position.seconds.items():
        position.seconds[phase] += seconds
    return task
