"""What MkDocs adds to docs/: the README as the home page, the reference, and the files that pages link to.

Links are written for a git host, so some lead out of docs/. Each such file gets a page of its own.
"""

import os
import re
from pathlib import Path

import reference
from mkdocs.structure.files import File, InclusionLevel

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
NAMED = {
    ROOT / "README.md": "index.md",
    ROOT / "CONTRIBUTING.md": "contributing.md",
    ROOT / "CHANGELOG.md": "changelog.md",
}
# Code is matched first, so that what only looks like a link in it is passed over.
LINK = re.compile(r"^```.*?^```|`[^`\n]*`|(?<=\]\()(?!\w+:)(?P<target>[^)#\s]+)", re.DOTALL | re.MULTILINE)


def place_of(path):
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    return NAMED.get(path) or f"repository/{path.relative_to(ROOT).as_posix()}.md"


def page_for(path, linked):
    """Return a file as Markdown whose links suit the site, and add the files that it links to."""
    text = path.read_text(encoding="utf-8")
    if path.suffix != ".md":
        return f"# {path.relative_to(ROOT).as_posix()}\n\n````{path.suffix[1:] or 'text'}\n{text}````\n"

    def moved(match):
        if not match["target"]:
            return match[0]
        target = (path.parent / match["target"]).resolve()
        if target.is_file() and not target.is_relative_to(DOCS) and target not in linked:
            linked.append(target)
        return Path(os.path.relpath(place_of(target), os.path.dirname(place_of(path)) or ".")).as_posix()

    return LINK.sub(moved, text)


def on_files(files, config):
    linked = list(NAMED)
    for file in files.documentation_pages():
        file.content_string = page_for(DOCS / file.src_uri, linked)
    for path in linked:  # it grows on the way
        text = page_for(path, linked)
        files.append(
            File.generated(config, place_of(path), content=text, inclusion=InclusionLevel.NOT_IN_NAV)
        )
    for name, text in reference.pages().items():
        files.append(File.generated(config, f"api/{name}", content=text))
