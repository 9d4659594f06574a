"""MkDocs's hooks: they add the reference, and a page for each file outside docs/ that the manual links to."""

import posixpath
import re
from pathlib import Path

import docs_reference as reference
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).parents[1]
RELATIVE_LINK = re.compile(r"(?<=\]\()(?!\w+:)[\w./-]+(?=[#)])")
OUTSIDE = "repository/"  # The site's folder for files from outside docs/.


def place_on_site(path: str) -> str:
    """Where a file of the repository is among the site's sources."""
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return OUTSIDE + path.removesuffix(".md") + ".md"


def relink(text: str, path: str, linked: list[str]) -> str:
    """The text of the page at `path`, with links that work on the site. Adds their targets to `linked`."""

    def moved(link: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link[0]))
        if not (ROOT / target).is_file():
            return link[0]  # MkDocs reports it.
        if target not in linked:
            linked.append(target)
        return posixpath.relpath(place_on_site(target), posixpath.dirname(place_on_site(path)) or ".")

    return RELATIVE_LINK.sub(moved, text)


def listing(path: str) -> str:
    source = (ROOT / path).read_text("utf-8")
    return f"---\nsearch:\n  exclude: true\n---\n# {path}\n\n````{Path(path).suffix[1:]}\n{source}````\n"


def navigation(names: list[str]) -> list[dict]:
    """The modules' pages, with a section for each package. A package's name sorts before its modules'."""
    items = []
    while names:
        name, *names = names
        below = [other for other in names if other.startswith(f"{name}.")]
        names = names[len(below) :]
        own = f"reference/{name}.md"
        items.append({name.removeprefix("tinyfn."): [{name: own}, *navigation(below)] if below else own})
    return items


def on_config(config):
    top, *others = reference.public_modules()
    (section,) = [item["Reference"] for item in config.nav if "Reference" in item]
    section += [{top: f"reference/{top}.md"}, *navigation(others)]


def on_files(files, config):
    linked = [f"docs/{file.src_uri}" for file in files.documentation_pages()]
    for path in linked:  # The list grows as it is read.
        if not path.startswith("docs/"):
            is_page = path.endswith(".md")
            text = relink((ROOT / path).read_text("utf-8"), path, linked) if is_page else listing(path)
            files.append(
                File.generated(config, place_on_site(path), content=text, inclusion=InclusionLevel.NOT_IN_NAV)
            )
        elif path.endswith(".md"):
            file = files.get_file_from_path(place_on_site(path))
            file.content_string = relink(file.content_string, path, linked)

    table = "\n| Module | What it holds |\n|---|---|\n"
    for name, module in reference.public_modules().items():
        files.append(File.generated(config, f"reference/{name}.md", content=reference.page(name)))
        table += f"| [{name}](reference/{name}.md) | {reference.summary(module)} |\n"
    files.get_file_from_path("reference.md").content_string += table


def on_page_content(html, page, config, files):
    """Fails the build if a public name did not reach its page, as when a docstring leaves a block of code open."""
    for name in reference.public_objects():
        if page.file.src_uri == f"reference/{name.rpartition('.')[0]}.md" and f'id="{name}"' not in html:
            raise PluginError(f"{name} has no entry in {page.file.src_uri}.")
