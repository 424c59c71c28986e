"""Read a run's config.yaml, whichever release wrote it."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import yaml

from gnn_ascend.errors import InputError
from trainer.config.model_spec import model_class
from trainer.config.settings import Config
from trainer.config.trust import require_importable
from trainer.config.typed import constructor_keys, convert
from trainer.storage.schema import Fields, Schema

# Version 1 stored these keys under `model`, with one of these values, even for a class that was built without them.
_STORED_BUT_UNUSED = {
    "objective": ("auto", "ratings", "labels"),
    "l2_neighbours": (30.0,),
    "click_width": (64,),
    "click_temperature": (None,),
    "click_popularity": (0.8,),
    "relatives": (2.0,),
    "link_negatives": (5,),
    "link_temperature": (0.2,),
}


def _from_1(fields: Fields) -> Fields:
    """Drop the keys under `model` that version 1 stored although the model's class does not take them."""
    with suppress(InputError):  # a class that cannot be imported is reported where it is needed
        section = fields["model"]
        model = model_class(section)
        taken_keys = constructor_keys(model, model.num_arguments).annotations
        fields["model"] = {
            key: value
            for key, value in section.items()
            if key in taken_keys or value not in _STORED_BUT_UNUSED.get(key, ())
        }
    return fields


def _from_2(fields: Fields) -> Fields:
    """Change nothing. Version 2 lacks `tuned`, which is then empty."""
    return fields


SCHEMA = Schema("config_schema", {1: _from_1, 2: _from_2})  # the version is stored in run.json, not in config.yaml


def read_config(path: Path, record: Fields) -> Config:
    """Read a run's config.yaml, and bring it up to the present version.

    Args:
        path: The file config.yaml.
        record: The content of the run's run.json, which has the config's version.

    Raises:
        InputError: If the file is damaged, is from a newer release, or names a class that is not safe to import.
    """
    try:
        config: Config = convert(yaml.safe_load(path.read_bytes()), Config, "")
    except (yaml.YAMLError, InputError) as error:
        raise InputError(f"{path} is damaged: {error}") from None
    untrusted_folder = path.parent
    for enclosing_folder in path.parent.resolve().parents:
        if (enclosing_folder / ".sweep").is_dir():  # whoever made a trial also made the rest of its sweep's folder
            untrusted_folder = enclosing_folder
    for key, section in (("model", config.model), ("dataset", config.dataset)):
        require_importable(section.get("_target_"), key, untrusted_folder)
    stored = {SCHEMA.key: record.get(SCHEMA.key, 1), "model": config.model}
    return replace(config, **SCHEMA.migrate(stored, path))
