"""Stand-ins for the reader's data, under the names that the manual's examples use."""

import gzip
import io
import json
import tarfile
from pathlib import Path

from support.samples.archives import tar_of, zip_of
from support.samples.clips import sound
from support.samples.pictures import saved, scene
from support.small_tokenizers import byte_level


def photo():
    return saved(scene(96, 81))


def corpus():
    lines = "".join(json.dumps({"text": f"Document {n} says little. " * 20}) + "\n" for n in range(300))
    names = [f"corpus/{source}/{n}.jsonl.gz" for source in ("web", "books") for n in range(2)]
    return dict.fromkeys(names, gzip.compress(lines.encode()))


def shards(folder=""):
    fields = {"jpg": photo(), "txt": b"A caption", "cls": b"7"}
    shard = tar_of({f"{n}.{suffix}": data for n in range(4) for suffix, data in fields.items()})
    return {f"{folder}train-{n:03}.tar": shard for n in range(4)}


def parquet(rows):
    import pyarrow.parquet

    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def links(server):
    server.add("a.jpg", photo())
    rows = [{"url": f"{server.url}/{name}", "caption": name} for name in ["a.jpg"] * 5 + ["gone.jpg"]]
    return {"links/0.parquet": parquet(rows)}


def speech():
    fields = {"flac": sound("flac"), "txt": b"A transcript"}
    return {
        "speech/train-0.tar": tar_of({f"{n}.{key}": data for n in range(4) for key, data in fields.items()})
    }


def scenes():
    mask = saved(scene(96, 81).convert("P"), "PNG")
    return {"scenes.zip": zip_of({"masks/a.png": mask, "images/a.jpg": photo()})}


def texts():
    lines = "".join(f"document {n}\n" for n in range(4000)).encode()
    return {"texts/web.txt": lines, "texts/books.txt": b"a long book\n" * 50}


def write_data(program, folder, server):
    """Write the files that ``program`` names. A folder with a model's name stands in for the Hub."""
    pets = {"pets/train.csv": b"cat,purrs\ndog,barks\n", "pets/test.csv": b"hen,clucks\n"}
    makers = {
        '"corpus/': corpus,
        '"openai-community/gpt2"': lambda: {
            "openai-community/gpt2/tokenizer.json": json.dumps(byte_level()).encode()
        },
        '"train.bin"': lambda: {"train.bin": bytes(range(256)) * 200},
        '"pets")': lambda: dict.fromkeys(
            [f"pets/{name}/{n}.jpg" for name in ("cat", "dog") for n in range(10)], photo()
        ),
        '"shards/': lambda: shards("shards/"),
        '"links/': lambda: links(server),
        '"food/': lambda: {
            "food/train-0.parquet": parquet([{"image": {"bytes": photo(), "path": "a.jpg"}, "label": 3}])
        },
        '"speech/': speech,
        '"clips/': lambda: {
            "clips/train.tsv": b"path\tsentence\na.flac\tHello\n",
            "clips/a.flac": sound("flac"),
        },
        '"scenes.zip"': scenes,
        '"reviews.csv"': lambda: {"reviews.csv": b"text,label\n" + b"Good,1\n" * 100},
        '"texts/': texts,
        '"corpus.zip"': lambda: {
            "corpus.zip": zip_of({"train.en": b"<url>\nHello\n", "train.de": b"Hallo\n"})
        },
        '/pets.tar"': lambda: {"data/pets.tar": tar_of(pets, tarfile.USTAR_FORMAT)},
        '"shapes.zip"': lambda: {"data/shapes.zip": zip_of({"square/1.png": b"PNG"})},
    }
    for mention, make in makers.items():
        for name, content in make().items() if mention in program else ():
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).write_bytes(content)
