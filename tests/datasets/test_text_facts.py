"""The text datasets against what is published: real files, and a separate record of torchtext's facts."""

import inspect
import json

import pytest

from headrace.datasets import text

FOLDERS = {"AG_NEWS": "ag_news", "Multi30k": "multi30k", "PennTreebank": "ptb"}
each_declaration = pytest.mark.parametrize("declared", text._DECLARATIONS, ids=lambda each: each.name)


@pytest.mark.parametrize(
    ("declared", "split"),
    [(each, split) for each in text._DECLARATIONS for split in each.checked],
    ids=lambda value: getattr(value, "name", value),
)
def test_the_real_files_give_their_published_counts(declared, split, real_data, mirror, tmp_path):
    name = declared.sources[split].file_name
    mirror.server.add(name, real_data / FOLDERS[declared.name] / name)
    samples = list(text.DATASETS[declared.name](tmp_path, split))
    assert len(samples) == declared.counts[split]
    assert all(part for sample in samples for part in (sample if isinstance(sample, tuple) else [sample]))


@pytest.fixture(scope="module")
def recorded(real_data):
    if not (file := real_data.parent / "compat" / "datasets.json").exists():
        pytest.skip(f"there is no {file}")
    datasets = json.loads(file.read_text(encoding="utf-8"))["torchtext"]["datasets"]
    assert sorted(datasets) == list(text.DATASETS)
    return datasets


@each_declaration
def test_the_urls_and_digests_are_torchtexts(declared, recorded):
    facts = recorded[declared.name]
    expected = facts["downloads"] | {
        key: {"url": url, "file_name": url.rpartition("/")[2]}
        for key, url in facts.get("url_lists", {}).items()
    }
    if codes := facts.get("language_codes"):
        pattern = expected["all"].items()
        expected = {code: {key: form.format(language_code=code) for key, form in pattern} for code in codes}
    for file in expected.values():
        if "gdrive_id" in file:
            file["url"] = f"https://drive.google.com/uc?export=download&id={file.pop('gdrive_id')}"
    assert expected == {
        key: {"url": source._hosts()[0], "file_name": source.file_name, **source._digests()}
        for key, source in declared.sources.items()
    }


@each_declaration
def test_the_counts_and_signatures_are_torchtexts(declared, recorded):
    facts = recorded[declared.name]
    counts = facts["counts"] or {}
    if "language_pairs" in facts:
        counts = {f"{pair} {name}": count for name in counts for pair, count in counts[name].items()}
    assert text.NUM_LINES[declared.name] == counts
    parameters = inspect.signature(text.DATASETS[declared.name]).parameters.values()
    assert json.loads(json.dumps([[each.name, each.default] for each in parameters])) == [
        [each["name"], each.get("default")] for each in facts["parameters"]
    ]
