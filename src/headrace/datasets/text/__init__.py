"""torchtext's datasets, with its signatures, samples and folders. Nothing is fetched before iteration.

A ``split`` that is a str gives one pipe, and a tuple gives a tuple of pipes:

>>> train, test = AG_NEWS()
>>> valid = Multi30k("data", split="valid", language_pair=("en", "de"))
>>> NUM_LINES["Multi30k"]["valid"]
1014
"""

from collections.abc import Callable
from typing import Any

from headrace.datasets.text._classification import (
    AG_NEWS,
    IMDB,
    AmazonReviewFull,
    AmazonReviewPolarity,
    DBpedia,
    SogouNews,
    YahooAnswers,
    YelpReviewFull,
    YelpReviewPolarity,
)
from headrace.datasets.text._corpora import CC100, EnWik9, PennTreebank, WikiText2, WikiText103
from headrace.datasets.text._folder import DECLARED as _DECLARED
from headrace.datasets.text._glue import MNLI, MRPC, QNLI, QQP, RTE, SST2, STSB, WNLI, CoLA
from headrace.datasets.text._questions import SQuAD1, SQuAD2
from headrace.datasets.text._summaries import CNNDM
from headrace.datasets.text._tagging import UDPOS, CoNLL2000Chunking
from headrace.datasets.text._translation import IWSLT2016, IWSLT2017, Multi30k
from headrace.resources import OnlineResource as _Resource

__all__ = [
    "AG_NEWS",
    "CC100",
    "CNNDM",
    "DATASETS",
    "IMDB",
    "IWSLT2016",
    "IWSLT2017",
    "MD5",
    "MNLI",
    "MRPC",
    "NUM_LINES",
    "QNLI",
    "QQP",
    "RTE",
    "SST2",
    "STSB",
    "UDPOS",
    "URLS",
    "WNLI",
    "AmazonReviewFull",
    "AmazonReviewPolarity",
    "CoLA",
    "CoNLL2000Chunking",
    "DBpedia",
    "EnWik9",
    "Multi30k",
    "PennTreebank",
    "SQuAD1",
    "SQuAD2",
    "SogouNews",
    "WikiText2",
    "WikiText103",
    "YahooAnswers",
    "YelpReviewFull",
    "YelpReviewPolarity",
]

_DECLARATIONS = list(_DECLARED.values())


def _of_each_file(fact: Callable[[_Resource], str | None]) -> dict[str, Any]:
    """By dataset: the fact about its one file, or a dict of them."""
    facts = {each.name: {key: fact(file) for key, file in each.sources.items()} for each in _DECLARATIONS}
    return {name: by_key.get("all", by_key) for name, by_key in facts.items()}


DATASETS: dict[str, Callable[..., Any]] = {name: globals()[name] for name in sorted(_DECLARED)}
"""Each dataset's function, by its name."""
URLS = _of_each_file(lambda file: file._hosts()[0])
"""By dataset: the URL of its one file, or a dict of them."""
MD5 = _of_each_file(lambda file: file.md5 or file.sha256)
"""By dataset: the digest of its one file, or a dict of them. As in torchtext, Multi30k's are SHA-256."""
NUM_LINES = {each.name: dict(each.counts) for each in _DECLARATIONS}
"""By dataset: the published number of samples in each split."""
