"""Every way of naming a tokenizer gives its own library's ids."""

import json
import pickle
import random
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from shell_settings import tokenizer_on_the_hub
from support.small_tokenizers import built, byte_level, digit_parts, reference_ids, tool

import headrace as hr
from headrace._tokens import loading
from headrace._tokens.loading import load_tokenizer

pytest.importorskip("tokenizers")
pytest.importorskip("numpy")
pytestmark = pytest.mark.usefixtures("in_empty_folder")

TEXTS = ["", "the  12 THE <|endoftext|> caf\u00e9's", "a <mask> " * 9]
BESIDE_TRANSFORMERS = pytest.param("beside transformers", marks=pytest.mark.torch)


def ids(source, texts=TEXTS, **options):
    tokenizer = load_tokenizer(source, **options)
    return [tokenizer.encode(text).tolist() for text in texts]


def model_folder(parts, **configs):
    Path("model").mkdir()
    for name, content in {"tokenizer": parts, **configs}.items():
        Path(f"model/{name}.json").write_text(json.dumps(content))
    return "model"


def test_a_file_a_folder_and_an_object_agree():
    tokenizer = built(parts := byte_level())
    Path("saved by an editor.json").write_text(json.dumps(parts), encoding="utf-8-sig")
    compiled = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    sources = [
        tokenizer,
        compiled,
        "saved by an editor.json",
        Path(model_folder(parts), "tokenizer.json"),
        "model",
    ]
    assert [ids(source) for source in sources] == [reference_ids(parts, TEXTS)] * 5
    assert len({load_tokenizer(source).digest for source in sources}) == 1


@pytest.mark.parametrize("mark", [None, BESIDE_TRANSFORMERS])
def test_special_tokens_come_only_when_asked_and_nothing_is_cut_or_padded(mark):
    parts = byte_level()
    plain = reference_ids(parts, TEXTS)
    parts["post_processor"] = {"type": "BertProcessing", "cls": ["!", 33], "sep": ["#", 35]}
    parts["truncation"] = {"direction": "Right", "max_length": 4, "strategy": "LongestFirst", "stride": 0}
    padding = {
        "direction": "Right",
        "pad_id": 0,
        "pad_type_id": 0,
        "pad_token": "!",
        "pad_to_multiple_of": None,
    }
    parts["padding"] = padding | {"strategy": {"Fixed": 99}}
    before = (tokenizer := built(parts)).to_str()
    assert ids(tokenizer) == plain
    assert ids(tokenizer, add_special_tokens=True) == [[33, *each, 35] for each in plain]
    assert tokenizer.to_str() == before


def test_tiktoken_reads_the_text_of_a_special_token_as_text():
    tiktoken = pytest.importorskip("tiktoken")
    ranks = {bytes([n]): n for n in range(256)} | {b"th": 256, b"the": 257}
    encoding = tiktoken.Encoding(
        "small", pat_str=r" ?\S+|\s+", mergeable_ranks=ranks, special_tokens={"<|endoftext|>": 258}
    )
    assert ids(encoding) == [encoding.encode_ordinary(text) for text in TEXTS]
    assert pickle.loads(pickle.dumps(load_tokenizer(encoding))).encode("the").tolist() == [257]
    with pytest.raises(UnicodeEncodeError):  # tiktoken would replace it
        ids(encoding, ["\ud83d"])


def test_what_is_no_tokenizer_is_refused(monkeypatch):
    monkeypatch.setenv("HEADRACE_OFFLINE", "1")
    Path("vocab.json").write_text('{"a": 0}')
    Path("empty").mkdir()
    for source, message in [
        ("vocab.json", "vocab.json is not a tokenizer.json"),
        ("tokenizer.json", "tokenizer.json was not found"),
        ("./models/mine", "mine was not found"),
        ("nobody/nothing", "No tokenizer was found as nobody/nothing"),
        ("empty", "empty"),
        (str.split, "call it in .map"),
    ]:
        with pytest.raises(hr.HeadraceError, match=message):
            load_tokenizer(source)


@pytest.mark.torch
def test_a_tokenizer_that_draws_at_random_is_refused():
    with pytest.raises(hr.HeadraceError, match="dropout"):
        load_tokenizer(built(byte_level(dropout=0.01)))


@pytest.mark.torch
def test_an_object_keeps_the_last_bits_of_its_scores():
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")

    class WithCode(transformers.PreTrainedTokenizerFast):
        def __call__(self, text, **options):
            return super().__call__(text, **options)

    draw, texts = random.Random(0), ["-" * n for n in range(60)]
    model = tokenizers.models.Unigram([("-" * n, -9 - draw.random()) for n in range(1, 9)], 0)
    tokenizer = tokenizers.Tokenizer(model)
    expected = [tokenizer.encode(text).ids for text in texts]
    assert expected != reference_ids(json.loads(tokenizer.to_str()), texts)  # its own copies lose them
    (with_code := WithCode(tokenizer_object=tokenizer)).backend_tokenizer.model = model
    for source in (tokenizer, with_code):
        copy = pickle.loads(cloudpickle.dumps(load_tokenizer(source)))
        assert [copy.encode(text).tolist() for text in texts] == expected


def gpt2_parts():
    parts = byte_level(merges=[["1", "2"]], added=[("<|endoftext|>", "special", "normalized")])
    return parts | {"post_processor": parts["decoder"]}


def auto_ids(model, texts=TEXTS, **options):
    auto = pytest.importorskip("transformers").AutoTokenizer.from_pretrained(model, **options)
    return auto, [auto(text, add_special_tokens=False)["input_ids"] for text in texts]


@pytest.mark.torch
@pytest.mark.parametrize(
    ("change", "configs"),
    [
        ({"normalizer": {"type": "Lowercase"}}, {}),
        ({}, {"tokenizer_config": {"add_prefix_space": True}}),
        ({}, {"tokenizer_config": {"split_special_tokens": True}}),
        ({}, {"special_tokens_map": {"mask_token": "<mask>"}}),
    ],
)
def test_a_model_gives_what_auto_tokenizer_does_and_not_its_bare_file(change, configs):
    model = model_folder(parts := gpt2_parts() | change, config={"model_type": "gpt2"}, **configs)
    auto, expected = auto_ids(model)
    assert ids(model) == ids(auto) == expected != reference_ids(parts, TEXTS)


@pytest.mark.torch
def test_a_model_that_transformers_would_not_change_is_loaded_without_it(monkeypatch):
    _, expected = auto_ids(model := model_folder(gpt2_parts(), config={"model_type": "gpt2"}))
    monkeypatch.delattr(loading, "_auto_tokenizer")
    assert ids(model) == expected


@pytest.mark.torch
def test_a_tokenizer_with_code_of_its_own_is_called():
    transformers = pytest.importorskip("transformers")

    class Doubling(transformers.PreTrainedTokenizerFast):
        def __call__(self, text, **options):
            return super().__call__(text * 2, **options)

    tokenizer = load_tokenizer(doubling := Doubling(tokenizer_object=built(digit_parts())))
    doubling.add_tokens(["21"])  # too late to count
    assert tokenizer.encode("12").tolist() == [1, 2, 1, 2]
    assert ids(transformers.ByT5Tokenizer(), ["ab"], add_special_tokens=True) == [[100, 101, 1]]


BY_BOTH = """
import json, sys, transformers
from headrace._tokens.loading import load_tokenizer
ours, auto = load_tokenizer(sys.argv[1]), transformers.AutoTokenizer.from_pretrained(sys.argv[1])
for text in json.load(sys.stdin):
    assert ours.encode(text).tolist() == auto(text, add_special_tokens=False)["input_ids"], ascii(text)
"""


@pytest.mark.torch
def test_a_name_on_the_hub_gives_what_auto_tokenizer_does():
    pytest.importorskip("transformers")
    name, environment = tokenizer_on_the_hub()
    texts = json.dumps([*tool().real_texts(None, 20_000), *tool().random_texts(0, 100)])
    done = subprocess.run([sys.executable, "-c", BY_BOTH, name], input=texts, text=True, env=environment)
    assert done.returncode == 0


def test_an_id_that_would_take_gigabytes_is_refused(tmp_path):
    (parts := byte_level())["model"]["vocab"]["z"] = 2**26
    (path := tmp_path / "tokenizer.json").write_text(json.dumps(parts))
    with pytest.raises(hr.HeadraceError, match="the id 67,108,864 among only"):
        load_tokenizer(path)
