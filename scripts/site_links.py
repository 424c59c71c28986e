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
    """Return where a file or folder of the repository would lie if the site had all its pages in docs/."""
    if source.is_relative_to(DOCS):
        return source
    name = source.relative_to(ROOT).as_posix().removesuffix(".md")
    return DOCS / "repository" / f"{name}.md"


def linked_outside(markdown: str, source: Path) -> set[Path]:
    """Return the files and folders outside docs/ that the text of the file `source` links to."""
    targets = {(source.parent / link).resolve() for link in RELATIVE_LINK.findall(markdown)}
    return {x for x in targets if x.exists() and x.is_relative_to(ROOT) and not x.is_relative_to(DOCS)}


def with_site_links(markdown: str, source: Path) -> str:
    """Return the text of the file `source` with links that lead to the site's pages. A broken link stays as it is."""

    def relink(link: re.Match[str]) -> str:
        target = (source.parent / link[0]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            return link[0]
        return os.path.relpath(site_path(target), site_path(source).parent)

    return RELATIVE_LINK.sub(relink, markdown)


def listing(source: Path) -> str:
    """Return a page that shows a source file, or the source files of a folder."""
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
    """Add a page for everything outside docs/ that a page links to, directly or through such a page."""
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
    """Point the links of a page in docs/ at the pages that `on_files` has added."""
    if page.file.generated_by:
        return markdown
    return with_site_links(markdown, DOCS / page.file.src_uri)
