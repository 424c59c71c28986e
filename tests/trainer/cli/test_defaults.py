"""Where a run's defaults come from: a model's recipe, its base class, a tuned file, or the user's own YAML."""

from dataclasses import asdict

import pytest

import trainer
from gnn_ascend.errors import InputError
from tests.support import python
from tests.trainer.outside import model
from trainer.config.shipped import SHIPPED_FOLDER
from trainer.problems.shared.graphs.options import NodeOptions


@pytest.fixture
def conf(tmp_path):
    (tmp_path / "conf/model").mkdir(parents=True)
    return tmp_path / "conf"


def own_yaml(conf, name, target):
    (conf / f"model/{name}.yaml").write_text(f"_target_: tests.trainer.outside.{target}\n")


def without_names(section):
    return {key: value for key, value in section.items() if key not in ("_target_", "name")}


@pytest.mark.parametrize("words", [["dataset=graph"], ["dataset=cora"], ["dataset=graph", "++model.objective=links"]])
def test_a_subclass_gets_the_shipped_model_s_defaults(conf, words):
    shipped = trainer.configure("model=graphsage", *words)
    named = trainer.configure("model=graphsage", model("EmptySAGE"), *words)
    assert without_names(named.model) == without_names(shipped.model) and named.train == shipped.train
    own_yaml(conf, "mine", "EmptySAGE")
    mine = trainer.configure("model=mine", *words, config_dirs=[conf])
    assert asdict(NodeOptions()) | without_names(mine.model) == without_names(shipped.model)
    assert mine.train == shipped.train and mine.tuned == shipped.tuned


def test_what_a_subclass_or_the_user_sets_wins_over_inherited_defaults(conf, tmp_path, capsys):
    own_yaml(conf, "mine", "NarrowSAGE")
    config = trainer.configure("model=mine", "train.epochs=1", f"run_dir={tmp_path / 'run'}", config_dirs=[conf])
    assert (config.train.epochs, config.train.patience) == (1, 50)
    built = trainer.load_run(trainer.train(config)["run_dir"]).model
    assert (built.widths[1], len(built.layers), built.layers[0].convolution.aggregator) == (4, 8, "gcn")
    assert "no effect" not in capsys.readouterr().err


def test_the_user_s_own_yaml_wins_over_a_shipped_one_of_the_same_name(conf):
    own_yaml(conf, "simgcl", "EmptyLightGCN")
    config = trainer.configure("model=simgcl", "dataset=interactions", config_dirs=[conf])
    assert config.model["_target_"].endswith("EmptyLightGCN") and (config.train.lr, config.train.epochs) == (0.004, 200)
    assert "EmptyLightGCN" in python("-m", "trainer", "--config-dir", conf, "model=simgcl", "--cfg", "job")


def test_a_run_lists_the_tuned_settings_that_are_in_force(train, capsys):
    train("model.layers=1", "train.epochs=1")
    wanted = "from conf/tuned/lightgcn/toy.yaml: model.dim=8 train.lr=0.002 train.batch_size=512\n"
    assert wanted in capsys.readouterr().out


@pytest.mark.parametrize(
    "file", sorted(SHIPPED_FOLDER.glob("tuned/*/*.yaml")), ids=lambda x: f"{x.parent.name}-{x.stem}"
)
def test_every_setting_of_a_tuned_file_is_a_change(file):
    tuned = trainer.configure(f"model={file.parent.name}", f"dataset={file.stem}")
    general = trainer.configure(f"model={file.parent.name}", "dataset=power_law")
    settings = tuned.tuned[f"conf/tuned/{file.parent.name}/{file.name}"]
    sections = {"model": general.model, "train": vars(general.train), "eval": vars(general.eval), "dataset": {}}
    without_file = {f"{group}.{name}": value for group, section in sections.items() for name, value in section.items()}
    for earlier_settings in list(tuned.tuned.values())[:-1]:  # those of the model that this one builds on
        without_file |= earlier_settings
    assert settings and [key for key, value in settings.items() if without_file.get(key) == value] == []


def test_an_unknown_objective_is_named():
    with pytest.raises(InputError, match="model.objective must be one of labels, links, graphs; got 'edges'"):
        trainer.configure("model=gcn", "model.objective=edges")
