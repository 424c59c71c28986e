"""The second fit of a run, which trains on the training and the validation rows together."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from gnn_ascend.errors import InputError
from gnn_ascend.log import log
from trainer.config.settings import Config
from trainer.problems.registry import problem_of
from trainer.problems.task import Task
from trainer.reporting.board import TensorBoardWriter
from trainer.storage.position import Position
from trainer.storage.tensor_file import read_note
from trainer.training.building import new_task
from trainer.training.loop import Loop
from trainer.training.state import State
from trainer.training.warm import warm_epochs

# A shorter fit is cheap to repeat, and owes much to its first weights, which the validation rows improve too.
LEAST_STEPS_TO_CONTINUE = 100


def _can_resume(checkpoint: Path, epochs: int, chosen: dict[str, Any]) -> bool:
    """Return whether an earlier second fit left a checkpoint with these settings, and with no more epochs."""
    if not checkpoint.exists():
        return False
    position = Position.from_note(read_note(checkpoint), checkpoint)
    return position.epoch <= epochs and position.chosen == chosen


def fit_with_validation(first_fit: Loop, chosen: dict[str, Any]) -> Task:
    """Train a model on the training and the validation rows, in the way that `train.second_fit` says.

    The first fit's model is freed.

    Args:
        first_fit: the loop that has trained without the validation rows.
        chosen: the settings that validation chose, by their keys under `model`.

    Returns:
        The task that holds the new model.
    """
    position = first_fit.state.position
    epochs = position.best_epoch or position.epoch
    config = replace(first_fit.config, model=first_fit.config.model | chosen, profile=False)
    is_long = epochs * first_fit.task.steps >= LEAST_STEPS_TO_CONTINUE
    if epochs and (config.train.second_fit == "continue" or (config.train.second_fit == "auto" and is_long)):
        loop = _continued_fit(first_fit, config, epochs)
    else:
        loop = _restarted_fit(first_fit, config, epochs, chosen)
    loop.fit()
    for phase, seconds in loop.state.position.seconds.items():
        position.seconds[phase] += seconds
    return loop.task


def _count_epochs(epochs: int) -> str:
    return f"{epochs} {'epoch' if epochs == 1 else 'epochs'}"


def _new_loop(first_fit: Loop, config: Config, last_epoch: int, fresh: bool) -> Loop:
    """Free the first fit's model, and return the loop of a new one that has the validation rows too."""
    first_fit.state.release()
    folder = first_fit.folder
    config = replace(config, train=replace(config.train, epochs=last_epoch, patience=None))
    task = new_task(problem_of(config), folder.data_with_validation(), first_fit.world, fresh=fresh)
    silent_board = TensorBoardWriter(None, first_epoch=1)  # TensorBoard keeps the first fit's curves
    loop = Loop(config, State(task, config.train), folder, silent_board, first_fit.simulation)
    loop.checkpoint = folder.final_checkpoint
    return loop


def _restarted_fit(first_fit: Loop, config: Config, epochs: int, chosen: dict[str, Any]) -> Loop:
    """Return the loop that trains a new model for the first fit's best number of `epochs`, which may be 0.

    No epoch depends on how many follow, so its checkpoint also serves an extended run that chooses the same settings.
    """
    message = "Training again with the validation rows too"
    log.info(f"{message}, for {_count_epochs(epochs)}" if epochs else message)
    resumes = first_fit.world.broadcast(_can_resume(first_fit.folder.final_checkpoint, epochs, chosen))
    loop = _new_loop(first_fit, config, max(epochs, 1), fresh=not resumes)
    if resumes:
        loop.state.load(loop.checkpoint)
    else:
        loop.state.position.chosen = chosen
        loop.prepare()
    return loop


def _continued_fit(first_fit: Loop, config: Config, epochs: int) -> Loop:
    """Return the loop that trains the weights of the first fit's best epoch, the number `epochs`, a little further.

    Its learning rate starts anew, since the validation rows are new to the model.
    """
    more_epochs = warm_epochs(epochs)
    log.info(f"Training on with the validation rows too, for {_count_epochs(more_epochs)}")
    # The weights pass through a file, since more rows may be divided among the ranks in another way.
    world = first_fit.world
    handover = first_fit.folder.final_checkpoint
    first_fit.task.sharing.save(handover, {name: x.detach() for name, x in first_fit.state.parameters.items()}, None)
    world.all_gather(None)  # waits for the file
    loop = _new_loop(first_fit, config, epochs + more_epochs, fresh=False)
    weights, _ = loop.task.sharing.load(handover)
    world.all_gather(None)  # and for its readers, before a checkpoint replaces it
    for name, parameter in loop.state.parameters.items():
        if name not in weights or weights[name].shape != parameter.shape:
            raise InputError(f"the validation rows change the shape of {name}; set train.second_fit=restart")
        parameter.detach().copy_(weights.pop(name))
    loop.state.position.epoch = epochs
    loop.prepare()
    return loop
