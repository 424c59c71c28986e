"""The manual's examples run, its links and its site are whole, and it shows all that is public."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
import sys
from pathlib import Path

import pytest

import ops_ascend
import trainer
from gnn_ascend.models import base
from tests.support import ROOT, cold_python, need, run_examples
from trainer.config.shipped import SHIPPED_FOLDER, read_yaml
from trainer.trained import Trained

COMMANDS = (
    "trainer.__main__",
    "trainer.compare",
    "trainer.evaluate",
    "trainer.export",
    "trainer.predict",
    "trainer.similar",
    "ops_ascend.doctor",
)
DOCS = ROOT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))
API_PAGES = sorted(DOCS.glob("reference/api/*.md"))
PAGES_WITH_EXAMPLES = [page for page in PAGES if "```python\n" in page.read_text() and page not in API_PAGES]
TRAINED_METHODS = [name for name, value in vars(Trained).items() if name[0] != "_" and inspect.isfunction(value)]


def page_name(page):
    return page.relative_to(ROOT).as_posix()


def api_names(page):
    """Return the full names whose docstrings the site shows on that page."""
    return re.findall(r"^::: (\S+)", page.read_text(), re.MULTILINE)


def prose(page):
    """Return a page's text without its fenced blocks, in which a comment would look like a heading."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    """Work in an empty folder. The modules that a page saves there are forgotten, so another may use their names."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for file in tmp_path.glob("*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def settings_reference():
    need(importlib.util.find_spec("griffe"), "the extra `docs` is not installed")
    return importlib.import_module("scripts.settings_reference")


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES_WITH_EXAMPLES, ids=page_name)
def test_a_page_s_examples_run(page, empty_folder):
    text = page.read_text()
    assert run_examples(text) == text.count("```python\n")


def test_a_named_block_is_saved_and_not_run(empty_folder):
    page = "```yaml\n# conf/model/a.yaml\n# @package _global_\n```\n\n```python\n# b.py\nraise SystemExit\n```\n"
    assert run_examples(page) == 1
    assert Path("conf/model/a.yaml").read_text() == "# @package _global_\n"
    assert Path("b.py").read_text() == "raise SystemExit\n"


@pytest.mark.parametrize("page", [*sorted(ROOT.glob("*.md")), *PAGES], ids=page_name)
def test_links_lead_somewhere(page):
    broken = []
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{file}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("module", COMMANDS)
def test_commands_stay(module):
    assert 'if __name__ == "__main__":' in inspect.getsource(importlib.import_module(module))


@pytest.mark.parametrize("page", API_PAGES, ids=page_name)
def test_every_name_in_the_api_can_be_imported(page):
    assert api_names(page)
    for name in api_names(page):
        pkgutil.resolve_name(name)


def test_the_api_has_all_that_is_public():
    public = [f"{module.__name__}.{name}" for module in (trainer, ops_ascend, base) for name in module.__all__]
    public += [read_yaml(file)["model"]["_target_"] for file in SHIPPED_FOLDER.glob("model/*.yaml")]
    shown = re.findall(r"[\w.]+", "".join(page.read_text() for page in API_PAGES))
    assert sorted(set(public) - set(shown)) == []


def test_the_manual_names_every_method_of_a_loaded_run():
    text = (DOCS / "reference/runs.md").read_text()
    assert [name for name in TRAINED_METHODS if not re.search(rf"`(Trained\.)?{name}\b", text)] == []


def test_the_page_of_settings_is_what_the_source_gives(settings_reference):
    assert settings_reference.PAGE.read_text() == settings_reference.page(), "run `make docs`, and commit the page"


def test_a_setting_takes_its_meaning_from_the_nearest_docstring(settings_reference):
    class Base:
        """A base.

        Attributes:
            dim: the base's width.
            src, dst: the columns of
                an edge's ends.
        """

    class Child(Base):
        """A subclass.

        Args:
            dim, width: the width of a head.
        """

    assert settings_reference.meaning_of("dim", Child) == "The width of a head."
    assert settings_reference.meaning_of("dst", Child) == "The columns of an edge's ends."
    unexplained = settings_reference.Setting("model.depth", "`2`", settings_reference.meaning_of("depth", Child))
    with pytest.raises(settings_reference.MissingMeanings, match=r"model\.depth \(model=child\)"):
        settings_reference.require_meanings({"model=child": [unexplained]})


@pytest.mark.slow
def test_the_site_builds_strictly(tmp_path):
    need(importlib.util.find_spec("mkdocs"), "the extra `docs` is not installed")
    cold_python("-m", "mkdocs", "build", "--strict", "--site-dir", tmp_path)

    # mkdocstrings leaves out a method that has no docstring, and does not warn.
    for page in API_PAGES:
        html = (tmp_path / page.relative_to(DOCS).with_suffix(".html")).read_text()
        names = api_names(page)
        if "trainer.trained.Trained" in names:
            names += [f"trainer.trained.Trained.{method}" for method in TRAINED_METHODS]
        assert [name for name in names if f'id="{name}"' not in html] == []

    search_index = (tmp_path / "search/search_index.json").read_text().lower()
    for words in ("cold start", "heterogeneous", "multi-label", "early stopping"):
        assert words in search_index
    for file in tmp_path.rglob("*.html"):
        assert not re.search(r'<(script|link|img)\b[^>]*\b(src|href)="(https?:)?//', file.read_text()), file
