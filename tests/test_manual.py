"""The manual's examples run, and it names all that is public."""

import importlib
import inspect
import re

import pytest

import ops_ascend
import trainer
from tests.support import ROOT, run_examples

COMMANDS = (
    "trainer.__main__",
    "trainer.evaluate",
    "trainer.export",
    "trainer.predict",
    "trainer.similar",
    "ops_ascend.doctor",
)
MANUAL = (ROOT / "docs/python.md").read_text()


def test_every_name_in_the_manual_s_tables_can_be_imported():
    cells = re.findall(r"^\| (`.*?) \|", MANUAL, re.MULTILINE)
    dotted = {name for cell in cells for name in re.findall(r"`([a-z_]+\.[\w.]+)", cell)}
    for name in dotted | {"ops_ascend.npu.Unavailable", "ops_ascend.devices.choose", "trainer.run_folder.RunFolder"}:
        module, _, last = name.rpartition(".")
        homes = [module, f"gnn_ascend.data.{module}", f"gnn_ascend.models.{module}", f"ops_ascend.{module}"]
        found = [importlib.import_module(x) for x in homes if any(ROOT.glob(x.replace(".", "/") + "*"))]
        assert any(hasattr(home, last) for home in found), name
    assert len(dotted) > 15


@pytest.mark.parametrize("module", COMMANDS)
def test_commands_stay(module):
    assert 'if __name__ == "__main__":' in inspect.getsource(importlib.import_module(module))


def test_the_manual_names_all_that_is_public():
    methods = [name for name in vars(importlib.import_module("trainer.trained").Trained) if name[0] != "_"]
    assert [
        name for name in (*trainer.__all__, *ops_ascend.__all__, *methods) if not re.search(rf"\b{name}\b", MANUAL)
    ] == []


def test_the_manual_s_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    assert run_examples(MANUAL) >= 8


def test_the_guide_to_recommending_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples((ROOT / "docs/recommending.md").read_text()) >= 6


def test_the_guide_to_graphs_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_examples((ROOT / "docs/graphs.md").read_text()) >= 4


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))], ids=lambda x: x.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else ()
        anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
        assert target.exists() and anchor in ("", *anchors)
