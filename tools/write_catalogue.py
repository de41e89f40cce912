"""Write the catalogue in docs/reference/datasets.md from the datasets' declarations. Run it after changing one."""

import importlib
import pkgutil
from pathlib import Path

import headrace.datasets

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "datasets.md"
MARKER = "<!-- tools/write_catalogue.py writes all that follows. -->\n"


def datasets():
    families = sorted(m.name for m in pkgutil.iter_modules(headrace.datasets.__path__) if m.name[0] != "_")
    for family in families:
        declarations = importlib.import_module(f"headrace.datasets.{family}")._DECLARATIONS
        yield from sorted(declarations, key=lambda dataset: dataset.name.lower())


def checked(dataset):
    if set(dataset.checked) >= set(dataset.counts):
        return dataset.name
    return f"{dataset.name} ({', '.join(dataset.checked)})"


def row(dataset):
    cells = (
        f"[{dataset.name}]({dataset.homepage})",
        dataset.summary,
        f"`{dataset.sample}`",
        dataset.citation or "",
    )
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def catalogue():
    real = ", ".join(checked(dataset) for dataset in datasets() if dataset.checked)
    lines = [
        "## Catalogue",
        "",
        "Every dataset is tested on generated files in its published layout.",
        f"Only these are also tested on the real files: {real}.",
        "",
        "| Dataset | Holds | Sample | Cite |",
        "|---|---|---|---|",
        *map(row, datasets()),
    ]
    return "\n" + "\n".join(lines) + "\n"


def page():
    """The part above the marker is written by hand."""
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + catalogue()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
