"""Early stopping within the noise, validation on a sample, and a second fit that continues the first."""

from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch.testing import assert_close

import trainer
from gnn_ascend.errors import InputError
from trainer.config.settings import Train
from trainer.problems.evaluator import Evaluation
from trainer.storage.position import Position
from trainer.training.stopping import best_value, is_out_of_patience, record_validation

RISING_SLOWLY = [0.1 + 0.004 * epoch for epoch in range(30)]


@pytest.mark.parametrize(
    ("values", "steps_per_epoch", "patience", "last_epoch", "best_epoch"),
    [
        ([0.1, 0.103, 0.2], 100, "auto", 2, 2),  # a gain within the noise
        ([0.1, 0.097, 0.2], 100, "auto", 2, 2),  # a near tie goes to the later epoch
        ([0.1, 0.09, 0.2], 100, "auto", 2, 1),  # and a clear loss does not
        ([0.1, 0.11, 0.12, 0.13, 0.131, 0.132, 0.2], 100, "auto", 6, 6),  # four epochs of gains earn two more
        (RISING_SLOWLY, 40, "auto", 30, 30),  # small gains add up
        ([0.1, 0.09, 0.09, 0.09, 0.09, 0.09, 0.2], 3, "auto", 6, 1),  # short epochs get five validations
        ([0.1, 0.098, 0.096, 0.094, 0.092, 0.09], 3, "auto", 6, 3),  # near ties do not add up
        ([0.1, 0.103, 0.103, 0.102, 0.2], 100, 2, 4, 2),  # a number knows no noise
        ([0.1, 0.09, 0.09, 0.2], 100, None, 4, 4),
    ],
)
@pytest.mark.parametrize(("monitor", "sign"), [("recall@20", 1), ("rmse", -1)])
def test_worked_examples(values, steps_per_epoch, patience, last_epoch, best_epoch, monitor, sign):
    """The interval is 0.04 wide, so a gain is clear above 0.005."""
    position = Position()
    settings = Train(patience=patience)
    for value in values:
        position.epoch += 1
        position.step += steps_per_epoch
        interval = [sign * value - 0.02, sign * value + 0.02]
        record_validation(position, settings, monitor, Evaluation({monitor: sign * value}, None, {monitor: interval}))
        position = Position.from_note(position.note(), Path("checkpoint"))
        if is_out_of_patience(position, settings):
            break
    assert (position.epoch, position.best_epoch) == (last_epoch, best_epoch)
    assert best_value(position, monitor) == pytest.approx(sign * max(values[:last_epoch]))


@pytest.mark.parametrize("signals", [(), ("model.popularity=1",)])
def test_epochs_are_validated_on_a_sample_and_the_run_reports_all_users(train, capsys, signals):
    overrides = ("dataset.users=600", "dataset.edges=9000", "train.epochs=1", *signals)
    sampled = train(*overrides, "eval.sample=100")
    assert f"valid recall@20 {sampled['valid']['recall@20']:.4f}" not in capsys.readouterr().out
    assert sampled["valid"] == train(*overrides, "eval.sample=null")["valid"]


def test_the_second_fit_continues_from_the_best_weights_or_restarts(train, capsys):
    def distance_from_best(result):
        best = load_file(Path(result["run_dir"], "checkpoint.safetensors"))
        final = load_file(Path(result["run_dir"], "model.safetensors"))
        (name,) = (name for name in final if name.endswith("embedding"))
        return float((final[name] - best[f"best/{name}"]).abs().max())

    overrides = ("train.epochs=6", "train.patience=null", "train.lr=1e-4", "eval.every=6")
    # Two epochs of two steps, in each of which Adam moves a weight by about its learning rate at most.
    assert 0 < distance_from_best(train(*overrides, "train.second_fit=continue")) < 4.5e-4
    assert "Training on with the validation rows too, for 2 epochs" in capsys.readouterr().out
    assert distance_from_best(train(*overrides)) > 1e-3  # so short a fit starts again
    assert "Training again with the validation rows too, for 6 epochs" in capsys.readouterr().out


def test_a_continued_second_fit_resumes_to_the_same_bits(train, capsys):
    overrides = ("train.batch_size=6", "train.patience=null")  # an epoch has 112 steps
    whole = train(*overrides, "train.epochs=2")
    assert "Training on with the validation rows too" in capsys.readouterr().out
    resumed = trainer.resume(train(*overrides, "train.epochs=1")["run_dir"], epochs=2)
    weights = [load_file(Path(result["run_dir"], "model.safetensors")) for result in (whole, resumed)]
    assert_close(*weights, rtol=0, atol=0)


@pytest.mark.parametrize("setting", ["train.patience=soon", "train.patience=0", "train.second_fit=no", "eval.sample=5"])
def test_a_bad_setting_is_named(setting):
    with pytest.raises(InputError, match=setting.partition("=")[0]):
        trainer.configure(setting)


def test_a_model_that_cannot_use_these_settings_says_so(train, capsys):
    train("model=gcn", "train.epochs=1", "model.layers=1", "eval.sample=100", "train.second_fit=continue")
    warnings = capsys.readouterr().err
    assert "eval.sample has no effect" in warnings and "train.second_fit has no effect" in warnings
