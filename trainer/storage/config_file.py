"""A run's config.yaml, as every release has written it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from gnn_ascend.errors import InputError
from trainer.config.model_spec import model_class
from trainer.config.settings import Config
from trainer.config.trust import require_importable
from trainer.config.typed import convert, keys_of
from trainer.storage.schema import Fields, Schema

# Version 1 stored these keys, with these values, even for a class that was built without them.
_STORED_BUT_UNUSED = {
    "objective": ("auto", "ratings", "labels"), "l2_neighbours": (30.0,), "click_width": (64,),
    "click_temperature": (None,), "click_popularity": (0.8,), "relatives": (2.0,),
    "link_negatives": (5,), "link_temperature": (0.2,),
}  # fmt: skip


def _without_unused_keys(fields: Fields) -> Fields:
    with suppress(InputError):  # a class that cannot be imported is reported where it is needed
        model = model_class(section := fields["model"])
        known = keys_of(model, model.num_arguments).kinds
        fields["model"] = {k: x for k, x in section.items() if k in known or x not in _STORED_BUT_UNUSED.get(k, ())}
    return fields


def _from_2(fields: Fields) -> Fields:
    """Change nothing. Version 2 lacks `tuned`, which is then empty."""
    return fields


SCHEMA = Schema("config_schema", {1: _without_unused_keys, 2: _from_2})  # run.json has the version


def read_config(path: Path, record: Fields) -> Config:
    try:
        config: Config = convert(yaml.safe_load(path.read_bytes()), Config, "")
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    above = path.parent.resolve().parent
    folder = above if (above / ".sweep").is_dir() else path.parent  # a trial comes with all of its sweep
    for key, section in (("model", config.model), ("dataset", config.dataset)):
        require_importable(section.get("_target_"), key, folder)
    return replace(config, **SCHEMA.current({SCHEMA.key: record.get(SCHEMA.key, 1), "model": config.model}, path))
