"""MkDocs hooks that make links out of docs/ work on the site, as they do on a code host.

A file or folder that the manual links to, such as examples/gin.py or CHANGELOG.md, gets a page under repository/.
"""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[^)#\s]+")  # the path in a link, without its anchor
SHOWN_SUFFIXES = (".py", ".yaml")  # of the files on a folder's page


def site_path(source: Path) -> Path:
    """Return the path of the documentation site's page for `source`, a file or folder of the repository.

    A path in docs/ is returned unchanged. Any other, such as examples/gin.py, gives docs/repository/examples/gin.py.md,
    a page that is generated and is not on disk. Both paths are absolute.
    """
    if source.is_relative_to(DOCS):
        return source
    name = source.relative_to(ROOT).as_posix().removesuffix(".md")
    return DOCS / "repository" / f"{name}.md"


def linked_outside(markdown: str, source: Path) -> set[Path]:
    """Return the repository's files and folders outside docs/ that `markdown`, the text of `source`, links to."""
    targets = {(source.parent / link).resolve() for link in RELATIVE_LINK.findall(markdown)}
    return {x for x in targets if x.exists() and x.is_relative_to(ROOT) and not x.is_relative_to(DOCS)}


def with_site_links(markdown: str, source: Path) -> str:
    """Return `markdown` with its relative links rewritten to lead to the documentation site's pages.

    `source` is the file that the text came from, and that its links are relative to. A broken link stays as it is.
    """

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            return link[0]
        return os.path.relpath(site_path(target), site_path(source).parent)

    return RELATIVE_LINK.sub(relink, markdown)


def listing(source: Path) -> str:
    """Return a Markdown page that shows the code of the file `source`, or of a folder's .py and .yaml files."""
    files = [source]
    if source.is_dir():
        files = sorted(path for path in source.rglob("*") if path.suffix in SHOWN_SUFFIXES)
    blocks = [f"# {source.relative_to(ROOT)}"]
    for path in files:
        if path != source:
            blocks.append(f"## `{path.relative_to(source)}`")
        blocks.append(f"````{path.suffix.removeprefix('.')}\n{path.read_text(encoding='utf-8')}````")
    return "\n\n".join(blocks)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add to MkDocs's `files` a generated page for each file or folder outside docs/ that the manual links to.

    MkDocs calls this hook with the site's `config`. Links in added Markdown files are followed too. Returns `files`.
    """
    pending = set()
    for file in files.documentation_pages():
        pending |= linked_outside(file.content_string, DOCS / file.src_uri)
    added = set()
    while pending:
        source = pending.pop()
        added.add(source)
        if source.suffix == ".md":
            markdown = source.read_text(encoding="utf-8")
            pending |= linked_outside(markdown, source) - added
            content = with_site_links(markdown, source)
        else:
            content = listing(source)
        name = site_path(source).relative_to(DOCS).as_posix()
        files.append(File.generated(config, name, content=content, inclusion=InclusionLevel.NOT_IN_NAV))
    return files


def on_page_markdown(markdown: str, page: Page, **_: Any) -> str:
    """Return a page's `markdown` with its links out of docs/ redirected to the site's generated copies.

    MkDocs calls this hook for each `page`. A generated page is returned unchanged.
    """
    if page.file.generated_by:
        return markdown
    return with_site_links(markdown, DOCS / page.file.src_uri)
