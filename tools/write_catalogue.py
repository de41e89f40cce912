"""Write docs/datasets.md from the datasets' declarations. Run it after changing one."""

import importlib
import pkgutil
from pathlib import Path

import headrace.datasets

PAGE = Path(__file__).parent.parent / "docs" / "datasets.md"
MARKER = "<!-- tools/write_catalogue.py writes all that follows. -->\n"
MOST_FILES = 12


def families():
    names = sorted(m.name for m in pkgutil.iter_modules(headrace.datasets.__path__) if m.name[0] != "_")
    return {name: importlib.import_module(f"headrace.datasets.{name}")._DECLARATIONS for name in names}


def checked(dataset):
    if not dataset.checked:
        return "generated files only"
    if set(dataset.checked) >= set(dataset.counts):
        return "**the real files**"
    return f"**the real files** for {', '.join(dataset.checked)}; otherwise generated ones"


def source_line(source):
    hosts = source._hosts()
    name = f"[{source.file_name}]({hosts[0]})" if hosts else f"{source.file_name} (fetch it by hand)"
    digests = ", ".join(f"{algorithm} `{digest}`" for algorithm, digest in source._digests().items())
    return f"- {name}: {digests or 'no published digest'}"


def entry(dataset):
    sources = list(dict.fromkeys(map(source_line, dataset.sources.values())))
    if len(sources) > MOST_FILES and not any(source._digests() for source in dataset.sources.values()):
        sources[1:] = [f"- and {len(sources) - 1} more like it"]
    counts = "; ".join(f"{split} {count:,}" for split, count in dataset.counts.items())
    return [
        f"### {dataset.name}",
        "",
        f"{dataset.summary} [Homepage]({dataset.homepage}).",
        "",
        f"- Sample: `{dataset.sample}`",
        *([f"- Published counts: {counts}"] if counts else []),
        *([f"- Cite: {dataset.citation}"] if dataset.citation else []),
        *sources,
        "",
    ]


def catalogue():
    lines = []
    for family, declarations in families().items():
        datasets = sorted(declarations, key=lambda dataset: dataset.name.lower())
        lines += ["", f"## `headrace.datasets.{family}`", "", "| Dataset | Checked on |", "|---|---|"]
        lines += [f"| [{each.name}](#{each.name.lower()}) | {checked(each)} |" for each in datasets]
        lines += ["", *(line for each in datasets for line in entry(each))][:-1]
    return "\n".join(lines) + "\n"


def page():
    """The part above the marker is written by hand."""
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + catalogue()


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
