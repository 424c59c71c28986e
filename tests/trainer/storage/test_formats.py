"""What any release stored must open. stored/ has a run of each model for each version."""

import dataclasses
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from pandas.testing import assert_frame_equal

import trainer
from gnn_ascend.data.generated import Generated
from gnn_ascend.data.source import Request, sha256
from gnn_ascend.errors import InputError
from trainer.problems import registry
from trainer.storage import data as stored_data
from trainer.storage import position
from trainer.storage.schema import Schema


@pytest.mark.parametrize("stored", sorted(Path(__file__).with_name("stored").glob("*/")), ids=lambda path: path.name)
def test_runs_of_every_released_format_still_open(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    loaded, recorded = trainer.load_run(run, "cpu"), json.loads((run / "metrics.json").read_text())["test"]
    evaluated = loaded.evaluate()["test"]
    assert {name: evaluated[name] for name in recorded} == pytest.approx(recorded)
    assert len(loaded.similar([1], 3)) == 3 and loaded.export(tmp_path / "splits.csv", "splits")
    if "user" in loaded.embeddings():
        assert loaded.recommend([1], 2)["user"].astype(str).tolist() == ["1", "1"]
    assert trainer.refit(run, "warm=true", f"run_dir={tmp_path / 'refit'}")["measured_by"] == str(run)
    assert trainer.resume(run, epochs=3, device="cpu")["epochs"] == 3


def test_a_stored_table_schema_still_reads_the_day_first():
    """The run's log has dates such as 25/03/2024. Alone, the dates of this history could be read either way."""
    run = trainer.load_run(Path(__file__).with_name("stored") / "schema-4-dated", "cpu")

    def recommended(dates):
        return run.recommend(history=pd.DataFrame({"user": "new", "item": [3, 4], "time": dates}), k=5)

    assert_frame_equal(recommended(["01/04/2024", "02/03/2024"]), recommended(["2024-04-01", "2024-03-02"]))
    assert not recommended(["01/04/2024", "02/03/2024"]).equals(recommended(["2024-01-04", "2024-02-03"]))


def test_a_key_that_was_stored_for_a_class_without_it_is_dropped(tmp_path):
    """Releases before config_schema 2 wrote such keys, and built the class without them."""
    run = shutil.copytree(Path(__file__).with_name("stored") / "schema-2-rows", tmp_path / "run")
    config = yaml.safe_load((run / "config.yaml").read_text())
    config["model"]["objective"] = "ratings"
    (run / "config.yaml").write_text(yaml.safe_dump(config))
    assert "objective" not in trainer.load_run(run, "cpu").config.model
    assert trainer.resume(run, epochs=3, device="cpu")["epochs"] == 3


def test_every_field_is_in_its_schema():
    """A change to these fields needs a migration, which raises the version."""
    pairs = "user_ids item_ids train valid test test_given filtered filtered_user_ids sources id_types by_time repeats "
    pairs += "later_user_ids later_item_ids rows test_rows disliked table_schema extreme_share sessions item_table"
    network = f"{pairs} relations sizes metapaths other_ids held_relations"
    nodes = "node_ids classes edges features labels train valid test sources id_types target values weights recipe "
    nodes += "relations edge_types other_ids other_features"
    wanted = {"interactions": pairs, "network": network, "ratings": f"{network} values", "nodes": nodes}
    wanted["links"] = f"{nodes} probe negatives"
    problems = registry.RankingProblem, registry.RatingProblem, registry.NodeProblem, registry.LinkProblem
    stored = {name: cls for problem in problems for name, cls in problem.stored_types.items()}
    assert {name: " ".join(x.name for x in dataclasses.fields(cls)) for name, cls in stored.items()} == wanted
    assert stored_data.SCHEMA.version == 4
    assert sorted(position.FIELDS) == sorted(field.name for field in dataclasses.fields(position.Position))


def test_migrations_run_in_turn_and_a_newer_version_is_refused():
    schema = Schema("schema", {1: lambda old: {"b": old["a"]}, 2: lambda old: old | {"c": 0}})
    assert schema.migrate({"a": 5}, Path()) == schema.migrate({"schema": 2, "b": 5}, Path()) == {"b": 5, "c": 0}
    assert schema.migrate(schema.add_version({"b": 1, "c": 2}), Path()) == {"b": 1, "c": 2}
    with pytest.raises(InputError, match="newer schema 4; upgrade"):
        schema.migrate({"schema": 4}, Path())


def test_version_1_with_unsorted_pairs_and_a_subclass_s_field_opens_in_order(tmp_path):
    data = Generated().load(Request("rating"))
    backwards = dataclasses.replace(
        data, test=data.test[::-1], values=data.values | {"test": data.values["test"][::-1]}
    )
    digests, index = stored_data.store(backwards, tmp_path), tmp_path / "data.json"
    fields = json.loads(index.read_text()) | {"region": "north"}
    index.write_text(json.dumps({name: x for name, x in fields.items() if name != "schema"}))
    opened = stored_data.restore(tmp_path, digests | {"data.json": sha256(index)})
    assert np.array_equal(opened.test, data.test) and np.array_equal(opened.values["test"], data.values["test"])


def test_a_stored_item_table_and_mix_of_signals_still_rank_new_items():
    run = trainer.load_run(Path(__file__).with_name("stored") / "schema-4-item-table", "cpu")
    new = {"item": [900, 901], "title": ["the topic1 thing", "the topic2 thing"], "price": [5.5, 5.5]}
    top = run.with_items(new).recommend([1, 2], 1, items=[900, 901], item_columns=["title"])
    assert top["title"].tolist() == new["title"] and "title@3baskets" in run.config.model["signal_mix"]["content"]
