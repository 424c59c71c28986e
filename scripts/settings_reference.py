"""python scripts/settings_reference.py

Write docs/reference/settings.md: every general key, and every setting of every shipped model and dataset.

A default is the value in the composed configuration. A meaning is the entry `name: meaning` under Args or Attributes
in the docstring of the class that takes the setting, or of one of its bases. If a setting has no such entry, the script
lists all those settings and writes nothing.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import griffe

import trainer
from trainer.config import Config, Eval, Train
from trainer.config.shipped import SHIPPED_FOLDER, flat_settings, read_yaml
from trainer.problems.registry import problem_of

PAGE = Path(__file__).parents[1] / "docs/reference/settings.md"
UNTUNED_DATASET = "power_law"  # no file of conf/tuned/ is for it, so a model has its plain defaults there
FEWEST_SHARED = 3  # fewer shared settings are repeated, which is easier to read than a link
RESERVED_KEYS = ("_target_", "name")
# A shared setting is explained under the first model or dataset that takes it, so the usual ones come first.
FIRST_MODELS = (
    "lightgcn",
    "lightgcn_sequential",
    "chebycf",
    "lightgcn_filtered",
    "ease",
    "simgcl",
    "herec",
    "graphsage",
)
FIRST_DATASETS = ("interactions", "ratings", "graph", "toy", "power_law", "gowalla", "lastfm", "yelp2018")
# The composed values of these keys depend on the machine.
ENVIRONMENT_DEFAULTS = {
    "data_root": "`$GNN_ASCEND_DATA`, or else the cache",
    "data_url": "`$GNN_ASCEND_DATA_URL`, or else GitHub",
}

INTRODUCTION = """\
<!-- scripts/settings_reference.py writes this page from the source. Edit the docstrings, and run `make docs`. -->

# Settings

This page lists every setting with its default. Give a setting on the command line, as in
`python -m trainer model=lightgcn model.dim=128`, or pass the same words to `trainer.configure`.
[Configuration](configuration.md) explains how defaults are chosen, and has the settings of sweeps.

A setting that is shown with a `+` is not in the shipped YAML file, so Hydra needs the `+` on the command line too.
Where a meaning says None, True or False, write `null`, `true` or `false`.
"""


@dataclass(frozen=True)
class Setting:
    """A row of a table of settings.

    Attributes:
        key: the setting as it is typed, such as "model.dim" or "+dataset.core".
        default: its default, in Markdown.
        meaning: what it does, in Markdown. It is empty if no docstring says so.
    """

    key: str
    default: str
    meaning: str


class MissingMeanings(Exception):
    """No docstring explains some settings. The message lists them."""


@functools.cache
def documented_names(cls: type) -> dict[str, str]:
    """Map each name under Args or Attributes in the class's own docstring to the text of its entry.

    A name that is in both sections gets the text under Args.
    """
    # An entry may name several settings, as in "src, dst: ...". griffe keeps such names together only under Args.
    text = inspect.cleandoc(cls.__doc__ or "").replace("\nAttributes:\n", "\nOther Args:\n")
    sections = griffe.Docstring(text).parse("google", warnings=False)
    meanings: dict[str, str] = {}
    for kind in (griffe.DocstringSectionKind.parameters, griffe.DocstringSectionKind.other_parameters):
        entries = [entry for section in sections if section.kind is kind for entry in section.value]
        for entry in entries:
            for name in entry.name.split(","):
                meanings.setdefault(name.strip(), entry.description)
    return meanings


def meaning_of(name: str, cls: type) -> str:
    """Return the description of the setting `name`, as one line, from Args or Attributes in a class's docstring.

    It looks in `cls` and then in its bases, nearest first. The result is "" if none describes the setting.
    """
    for base in cls.__mro__:
        meaning = " ".join(documented_names(base).get(name, "").split())
        if meaning:
            return _capitalised(meaning)
    return ""


def _capitalised(text: str) -> str:
    """Start the text with a capital letter, unless it starts with a name or a symbol such as `l2` or x."""
    first_word = text.split()[0].rstrip(",.:;")
    is_word = re.fullmatch(r"[a-z]+([-'][a-z]+)*", first_word)
    if is_word and (len(first_word) > 1 or first_word == "a"):
        return text[0].upper() + text[1:]
    return text


def as_yaml(value: Any) -> str:
    """Return a value as it is typed on the command line."""
    if value is None:
        return "null"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):
        return f"[{', '.join(map(as_yaml, value))}]"
    return str(value)


def format_default(values: Mapping[str, Any]) -> str:
    """Return a setting's default as Markdown, such as "`64`" or "`64` for labels, `128` for links".

    `values` maps each training objective of a model to the default under it. The objectives are named only if their
    defaults differ.
    """
    texts = {objective: f"`{as_yaml(value)}`" for objective, value in values.items()}
    if len(set(texts.values())) == 1:
        return next(iter(texts.values()))
    return ", ".join(f"{text} for {objective}" for objective, text in texts.items())


def choices(group: str, first: Sequence[str] = ()) -> list[str]:
    """Return the names of the shipped YAML files of a Hydra config group, such as "model", without their suffix.

    The names in `first` come first, and the others follow alphabetically.
    """
    names = sorted(path.stem for path in (SHIPPED_FOLDER / group).glob("*.yaml"))
    return [*first, *(name for name in names if name not in first)]


def model_configs(model: str) -> dict[str, Config]:
    """Return the default configs of the model with the name `model`, by training objective, such as "links".

    The default objective is first, followed by each other one that the model's YAML file has defaults for. A model with
    no `objective` setting has the key "".
    """
    words = (f"model={model}", f"dataset={UNTUNED_DATASET}")
    config = trainer.configure(*words)
    default_objective = config.model.get("objective", "")
    configs = {default_objective: config}
    for objective in read_yaml(SHIPPED_FOLDER / "model" / f"{model}.yaml").get("recipes", {}):
        if objective != default_objective:
            configs[objective] = trainer.configure(*words, f"model.objective={objective}")
    for config in configs.values():
        if config.model.get("large_graph_fanouts"):  # `configure` has resolved fanouts=auto to these two keys
            config.model["fanouts"] = "auto"
    return configs


def model_settings(configs: Mapping[str, Config]) -> list[Setting]:
    """Return a table row, with key, default and meaning, for each of one model's settings under `model`.

    `configs` maps each training objective to the model's default config under it, the default objective first. The
    settings of the model's class come first, then those that the trainer applies for that kind of task.
    """
    config = next(iter(configs.values()))
    cls = config.model_class()
    options = problem_of(config).options
    option_names = [field.name for field in dataclasses.fields(options)] if options else []
    names = [name for name in config.model if name not in RESERVED_KEYS]
    settings = []
    for name in sorted(names, key=lambda name: name in option_names):
        values = {objective: other.model[name] for objective, other in configs.items()}
        if name == "objective":
            values = {"": config.model[name]}
        owner = options if options and name in option_names else cls
        settings.append(Setting(f"model.{name}", format_default(values), meaning_of(name, owner)))
    return settings


def dataset_settings(dataset: str) -> list[Setting]:
    """Return a table row, with key, default and meaning, for each setting of the dataset with the name `dataset`.

    The settings that the dataset's own class declares come first, then those that it inherits.
    """
    config = trainer.configure(f"dataset={dataset}")
    source: Any = config.source()  # every shipped source is a dataclass
    cls = type(source)
    declared = [name for base in cls.__mro__ for name in inspect.get_annotations(base)]
    names = [field.name for field in dataclasses.fields(source) if field.name not in RESERVED_KEYS]
    settings = []
    for name in sorted(names, key=declared.index):
        key = f"dataset.{name}" if name in config.dataset else f"+dataset.{name}"
        settings.append(Setting(key, f"`{as_yaml(getattr(source, name))}`", meaning_of(name, cls)))
    return settings


def command_settings() -> list[Setting]:
    """Return table rows for the keys that `python -m trainer` reads itself, such as `model`, `sweep` and `resume`."""

    def one_of(group: str) -> str:
        return ", ".join(f"`{name}`" for name in choices(group))

    config = trainer.configure()
    return [
        Setting("model", f"`{config.model['name']}`", "One of the [models](#models), or a YAML file of your own."),
        Setting("dataset", f"`{config.dataset['name']}`", "One of the [datasets](#datasets), or one of your own."),
        Setting("experiment", "`null`", "A complete recipe: one of the [experiments](#experiments)."),
        Setting("sweep", "`null`", f"The space of an Optuna [search](configuration.md#sweeps): {one_of('sweep')}."),
        Setting("resume", "`null`", "The folder of a run or a sweep to [continue](runs.md#resume)."),
        Setting("refit", "`null`", "The folder of a run to [train again on every row](serving.md)."),
        Setting("warm", "`false`", "Whether a refit starts from the old run's weights."),
        Setting("force", "`false`", "Whether a refit goes on although its data is under half the old run's size."),
    ]


def general_settings() -> list[Setting]:
    """Return a table row, with key, default and meaning, for each top-level, `train` and `eval` setting.

    The defaults are those of a model that sets no training defaults of its own.
    """
    config = dataclasses.asdict(trainer.configure(f"dataset={UNTUNED_DATASET}"))
    config |= {"train": dataclasses.asdict(Train()), "eval": dataclasses.asdict(Eval())}
    settings = []
    for name, value in config.items():
        if not isinstance(value, dict):
            default = ENVIRONMENT_DEFAULTS.get(name, f"`{as_yaml(value)}`")
            settings.append(Setting(name, default, meaning_of(name, Config)))
    for group, cls in (("train", Train), ("eval", Eval)):
        for name, value in config[group].items():
            settings.append(Setting(f"{group}.{name}", f"`{as_yaml(value)}`", meaning_of(name, cls)))
    return settings


def require_meanings(settings_by_place: Mapping[str, Sequence[Setting]]) -> None:
    """Raise MissingMeanings, with a list of the settings, if any setting has no description.

    `settings_by_place` maps where settings belong, such as "model=gcn" or "general", to those settings.
    """
    places_by_key = defaultdict(list)
    for place, settings in settings_by_place.items():
        for setting in settings:
            if not setting.meaning:
                places_by_key[setting.key.lstrip("+")].append(place)
    if places_by_key:
        lines = [f"  {key} ({', '.join(places)})" for key, places in places_by_key.items()]
        advice = "These settings need an entry `name: meaning` under Args or Attributes in their class's docstring:"
        raise MissingMeanings("\n".join([advice, *lines]))


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with these column `headings`. Each of `rows` has the text of its cells."""
    lines = [f"| {' | '.join(headings)} |", "|" + "---|" * len(headings)]
    for row in rows:
        cells = [cell.replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines) + "\n"


def settings_table(settings: Iterable[Setting]) -> str:
    return table(("Setting", "Default", "Meaning"), [(f"`{x.key}`", x.default, x.meaning) for x in settings])


def choice_sections(settings_by_choice: Mapping[str, Sequence[Setting]]) -> list[str]:
    """Return the Markdown blocks that document the models, or the datasets: a heading and a table for each.

    `settings_by_choice` maps each model's or dataset's name to its settings. If at least `FEWEST_SHARED` (3) of them
    are the same in an earlier section, a link to the section that shares the most stands in for their rows.
    """
    blocks = []
    earlier: dict[str, set[Setting]] = {}
    for choice, settings in settings_by_choice.items():
        blocks.append(f"### {choice}\n")
        shared_with = {other: [x for x in settings if x in theirs] for other, theirs in earlier.items()}
        nearest = max(shared_with, key=lambda other: len(shared_with[other]), default="")
        shared = shared_with.get(nearest, [])
        link = f"[`{nearest}`](#{nearest})"
        if set(settings) == earlier.get(nearest):
            blocks.append(f"It has the same settings and defaults as {link}.\n")
        elif FEWEST_SHARED <= len(shared) < len(settings):
            blocks.append(settings_table(x for x in settings if x not in shared))
            keys = ", ".join(f"`{x.key}`" for x in shared)
            blocks.append(f"It also has these settings of {link}, with the same defaults: {keys}.\n")
        else:
            blocks.append(settings_table(settings))
        earlier[choice] = set(settings)
    return blocks


def training_table(configs_by_model: Mapping[str, Mapping[str, Config]]) -> str:
    """Return a Markdown table with a row for each model, which gives its defaults for the `train` settings.

    `configs_by_model` maps a model's name to a dict from each of its training objectives to its default config.
    """
    names = list(read_yaml(SHIPPED_FOLDER / "main/config.yaml")["general_train"])
    names.append("second_fit")
    rows = []
    for model, configs in configs_by_model.items():
        row = [f"`{model}`"]
        for name in names:
            row.append(format_default({objective: getattr(x.train, name) for objective, x in configs.items()}))
        rows.append(row)
    return table(["Model", *(f"`{name}`" for name in names)], rows)


def overrides_in(path: Path) -> str:
    """Return, as Markdown, the command-line overrides that would do the same as the YAML file at `path`.

    The file is an experiment in conf/experiment/, or a model's tuned defaults for a dataset in conf/tuned/.
    """
    content = read_yaml(path)
    words = []
    for entry in content.get("defaults", ()):
        if isinstance(entry, dict) and "override /model" in entry:
            words.append(f"`model={entry['override /model']}`")
    words += [f"`{key}={as_yaml(value)}`" for key, value in flat_settings(content, None).items()]
    text = re.sub(r"\$\{oc\.select:\w+,(\w+)\}", r"\1", " ".join(words))  # an optional key gives way to its default
    for objective, recipe in content.get("recipes", {}).items():
        settings = flat_settings({"recipes": {objective: recipe}}, objective)
        text += f" For {objective}: " + " ".join(f"`{key}={as_yaml(value)}`" for key, value in settings.items())
    return text.strip()


def page() -> str:
    """Return the Markdown of docs/reference/settings.md, which lists every setting with its default and meaning.

    Raises:
        MissingMeanings: If no docstring describes some setting.
    """
    general = general_settings()
    configs_by_model = {model: model_configs(model) for model in choices("model", FIRST_MODELS)}
    models = {model: model_settings(configs) for model, configs in configs_by_model.items()}
    datasets = {dataset: dataset_settings(dataset) for dataset in choices("dataset", FIRST_DATASETS)}
    require_meanings(
        {"general": general}
        | {f"model={model}": settings for model, settings in models.items()}
        | {f"dataset={dataset}": settings for dataset, settings in datasets.items()}
    )
    experiments = sorted(SHIPPED_FOLDER.glob("experiment/*.yaml"))
    tuned_files = sorted(SHIPPED_FOLDER.glob("tuned/*/*.yaml"))
    blocks = [
        INTRODUCTION,
        "## General settings\n",
        settings_table([*command_settings(), *general]),
        "## Training defaults\n",
        "The shipped models have these `train` defaults in place of the general ones. Labels and links are the\n"
        "values of `model.objective`. `chebycf` has no epochs, so it uses none of them.\n",
        training_table(configs_by_model),
        "## Models\n",
        "Choose one with `model=NAME`. [Models](models.md) says what each one does, and\n"
        "[the API](api/models.md) has the formulas whose symbols some meanings use.\n",
        *choice_sections(models),
        "## Datasets\n",
        "Choose one with `dataset=NAME`. The first three read your own files, which [Data](data.md) describes.\n",
        *choice_sections(datasets),
        "## Experiments\n",
        "Choose one with `experiment=NAME`.\n",
        table(("Experiment", "Settings"), [(f"`{path.stem}`", overrides_in(path)) for path in experiments]),
        "## Tuned defaults\n",
        "On these datasets a model has [other defaults](configuration.md#tuned-defaults) than those above.\n",
        table(
            ("Model", "Dataset", "Settings"),
            [(f"`{path.parent.name}`", f"`{path.stem}`", overrides_in(path)) for path in tuned_files],
        ),
    ]
    return "\n".join(blocks)


def main() -> None:
    """Write docs/reference/settings.md, or exit with a list of the settings that no docstring describes."""
    try:
        PAGE.write_text(page(), encoding="utf-8")
    except MissingMeanings as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
