"""Vision datasets in their published layouts, generated.

A generator takes ``n``, the number of samples, and the dataset's options. It returns ``{file name: bytes}``
and the samples in order, with base names for paths. Archives are in random order, and also hold the other
splits and the stray files of the real ones.
"""

import io
import json
import pickle
import random
import struct
from itertools import product

import numpy as np
import scipy.io

from headrace.datasets import vision
from support.archives import CODECS, tar_of, zip_of

gz = CODECS["gz"]


def mixed(members):
    pairs = list(members.items()) if isinstance(members, dict) else list(members)
    random.Random(len(pairs)).shuffle(pairs)
    return pairs


def images(names):
    """Each image holds its own name, so a wrong pairing shows."""
    return {name: name.encode() for name in names}


def picture(name, path="path", image="image", **rest):
    return {path: name.rpartition("/")[2], image: name.encode(), **rest}


def lines(rows):
    return "".join(f"{row}\n" for row in rows).encode()


def pixels(n, *shape, seed=""):
    return np.random.default_rng([n, *seed.encode()]).integers(0, 256, (n, *shape), np.uint8)


def labelled(arrays, labels):
    return [{"image": array, "label": label} for array, label in zip(arrays, labels, strict=True)]


def idx(array):
    code = {"|u1": 8, "|i1": 9, ">i2": 11, ">i4": 12, ">f4": 13, ">f8": 14}[array.dtype.str]
    return struct.pack(f">HBB{array.ndim}I", 0, code, array.ndim, *array.shape) + array.tobytes()


def mat(variables, **options):
    scipy.io.savemat(buffer := io.BytesIO(), variables, **options)
    return buffer.getvalue()


def spread(name, n):
    """Return a label and a category for each sample."""
    categories = vision.info(name)["categories"]
    return [(label := i * 7 % len(categories), categories[label]) for i in range(n)]


def in_name_order(samples):
    return sorted(samples, key=lambda sample: sample["image"])


def mnist(n, split):
    stem, arrays, labels = (
        {"train": "train", "test": "t10k"}[split],
        pixels(n, 1, 28, 28),
        [i % 10 for i in range(n)],
    )
    files = {
        f"{stem}-images-idx3-ubyte.gz": gz(idx(arrays[:, 0])),
        f"{stem}-labels-idx1-ubyte.gz": gz(idx(np.uint8(labels))),
    }
    return files, labelled(arrays, labels)


def emnist(n, split, image_set):
    digits, upper = "0123456789", "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    merged, every = digits + upper + "abdefghnqrt", digits + upper + upper.lower()
    sets = {
        "balanced": merged,
        "bymerge": merged,
        "byclass": every,
        "letters": f"?{upper}",
        "digits": digits,
        "mnist": digits,
    }
    members, samples = {}, {}
    for (name, signs), part in product(sets.items(), ("train", "test")):
        stored = [len(signs) - 1 - i * 12 // n % (len(signs) - 1) for i in range(n)]
        arrays = pixels(n, 1, 28, 28, seed=name + part)
        members[f"gzip/emnist-{name}-{part}-images-idx3-ubyte.gz"] = gz(idx(arrays[:, 0]))
        members[f"gzip/emnist-{name}-{part}-labels-idx1-ubyte.gz"] = gz(idx(np.uint8(stored)))
        members[f"gzip/emnist-{name}-mapping.txt"] = b"0 48\n"
        samples[name, part] = labelled(arrays, [every.index(signs[label]) for label in stored])
    return {"emnist-gzip.zip": zip_of(mixed(members))}, samples[image_set.replace("_", "").lower(), split]


def qmnist(n, split):
    total = {"test10k": 10003, "test50k": 10000 + n}.get(split, n)
    arrays = np.zeros((total, 1, 28, 28), np.uint8)
    arrays[:, 0, 1, :4] = pixels(total, 4)
    records = [
        [i % 10, i % 4, 2000 + i, i + 1, 48 + i % 10, 70000 + i, i % 2, i % 3 == 0] for i in range(total)
    ]
    stem, codec = {"train": ("qmnist-train", "gz"), "nist": ("xnist", "xz")}.get(split, ("qmnist-test", "gz"))
    files = {
        f"{stem}-images-idx3-ubyte.{codec}": CODECS[codec](idx(arrays[:, 0])),
        f"{stem}-labels-idx2-int.{codec}": CODECS[codec](idx(np.array(records, ">i4"))),
    }
    keys = "image label nist_hsf_series nist_writer_id digit_index nist_label global_digit_index duplicate unused"
    samples = [
        dict(zip(keys.split(), (array, *record[:6], *map(bool, record[6:])), strict=True))
        for array, record in zip(arrays, records, strict=True)
    ]
    return files, {"test10k": samples[:10000], "test50k": samples[10000:]}.get(split, samples)


def python2_batch(key, arrays, labels):
    """Return what Python 2 and NumPy 1 wrote: ``str`` for both text and raw bytes."""

    def text(data):
        return b"T" + struct.pack("<I", len(data)) + data

    def number(value):
        return b"J" + struct.pack("<i", value)

    dtype = (
        b"cnumpy\ndtype\n"
        + text(b"u1")
        + b"K\0K\1\x87R(K\3"
        + text(b"|")
        + b"NNN"
        + number(-1) * 2
        + b"K\0tb"
    )
    array = b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\0\x85" + text(b"b") + b"\x87R(K\1"
    array += number(len(arrays)) + number(3072) + b"\x86" + dtype + b"\x89" + text(arrays.tobytes()) + b"tb"
    return (
        b"\x80\2}("
        + text(b"data")
        + array
        + text(key.encode())
        + b"]("
        + b"".join(map(number, labels))
        + b"eu."
    )


def _cifar(n, split, folder, key, batches):
    members, samples = {f"{folder}/batches.meta": pickle.dumps({}), f"{folder}/file.txt~": b""}, {}
    for part, names in batches.items():
        arrays, labels = pixels(n, 3, 32, 32, seed=part), [i * 3 % 10 for i in range(n)]
        for name, share in zip(names, np.array_split(range(n), len(names)), strict=True):
            members[f"{folder}/{name}"] = python2_batch(key, arrays[share], [labels[i] for i in share])
        samples[part] = labelled(arrays, labels)
    return gz(tar_of(mixed(members))), samples[split]


def cifar10(n, split):
    batches = {"train": [f"data_batch_{i}" for i in range(1, 6)], "test": ["test_batch"]}
    archive, samples = _cifar(n, split, "cifar-10-batches-py", "labels", batches)
    return {"cifar-10-python.tar.gz": archive}, samples


def cifar100(n, split):
    archive, samples = _cifar(
        n, split, "cifar-100-python", "fine_labels", {"train": ["train"], "test": ["test"]}
    )
    return {"cifar-100-python.tar.gz": archive}, samples


def svhn(n, split):
    arrays, digits = pixels(n, 3, 32, 32), [i % 10 for i in range(n)]
    stored = {
        "X": np.stack([np.dstack(list(array)) for array in arrays], -1),
        "y": np.uint8([[d or 10] for d in digits]),
    }
    return {f"{split}_32x32.mat": mat(stored, do_compression=True)}, labelled(arrays, digits)


def usps(n, split):
    arrays, labels = np.float32(pixels(n, 1, 16, 16) % 5 / 4), [i % 10 for i in range(n)]
    text = lines(
        f"{label + 1} " + "".join(f"{k}:{2 * value - 1:.6f} " for k, value in enumerate(array.flat, 1))
        for array, label in zip(arrays, labels, strict=True)
    )
    return {"usps.bz2" if split == "train" else "usps.t.bz2": CODECS["bz2"](text)}, labelled(arrays, labels)


def semeion(n):
    arrays, labels = np.float32(pixels(n, 1, 16, 16) % 2), [i * 3 % 10 for i in range(n)]
    text = lines(
        "".join(f"{value:.4f} " for value in array.flat) + "0 " * label + "1 " + "0 " * (9 - label) + "\r"
        for array, label in zip(arrays, labels, strict=True)
    )
    return {"semeion.data": text}, labelled(arrays, labels)


def fer2013(n, split):
    arrays, labels = pixels(n, 1, 48, 48), [i % 7 if split == "train" else None for i in range(n)]
    rows = [
        ("emotion", "pixels"),
        *zip(labels, (f'"{" ".join(map(str, a.flat))}"' for a in arrays), strict=True),
    ]
    text = lines(f"{label},{values}" if split == "train" else values for label, values in rows)
    return {f"{split}.csv.zip": zip_of({f"{split}.csv": text})}, labelled(arrays, labels)


def caltech101(n):
    renamed = {
        "Faces": "Faces_2",
        "Faces_easy": "Faces_3",
        "Motorbikes": "Motorbikes_16",
        "airplanes": "Airplanes_Side_2",
    }
    categories = vision.info("caltech101")["categories"]
    notes, samples = {"Annotations/FeatureDetectionQuality.mat": b"", "Annotations/ant/check.mat": b""}, []
    for i in range(n):
        category, number = categories[label := i % 101], f"{i // 101 + 1:04d}"
        contour = np.array([[i, 0.5], [2, 3], [4.25, 5]])
        note = f"Annotations/{renamed.get(category, category)}/annotation_{number}.mat"
        notes[note] = mat(
            {"box_coord": np.uint16([[1, i + 2, 3, 4]]), "obj_contour": contour.T}, do_compression=i % 2
        )
        name = f"101_ObjectCategories/{category}/image_{number}.jpg"
        shapes = {"bounding_boxes": np.int64([[3, 1, 4, i + 2]]), "contour": contour}
        samples.append(
            picture(name, "image_path", label=label, ann_path=f"annotation_{number}.mat", **shapes)
        )
    members = images([*names_of(samples), "101_ObjectCategories/BACKGROUND_Google/image_0001.jpg"])
    files = {
        "101_ObjectCategories.tar.gz": gz(tar_of(mixed(members))),
        "Annotations.tar": tar_of(mixed(notes)),
    }
    return files, in_name_order(samples)


def names_of(*sample_lists):
    return [sample["image"].decode() for samples in sample_lists for sample in samples]


def _in_folders(name, n, pattern):
    return [
        picture(pattern.format(i=i, category=category, number=label + 1), label=label)
        for i, (label, category) in enumerate(spread(name, n))
    ]


def caltech256(n):
    samples = _in_folders(
        "caltech256", n, "256_ObjectCategories/{number:03d}.{category}/{number:03d}_{i:04d}.jpg"
    )
    members = images([*names_of(samples), "256_ObjectCategories/198.spider/RENAME2"])
    return {"256_ObjectCategories.tar": tar_of(mixed(members))}, in_name_order(samples)


def eurosat(n):
    samples = _in_folders("eurosat", n, "2750/{category}/{category}_{i}.jpg")
    return {"EuroSAT.zip": zip_of(mixed(images(names_of(samples))))}, in_name_order(samples)


def country211(n, split):
    folders = {"train": "train", "val": "valid", "test": "test"}
    parts = {
        part: _in_folders("country211", n, f"country211/{folder}/{{category}}/{{i}}_1.5_-2.5.jpg")
        for part, folder in folders.items()
    }
    return {"country211.tgz": gz(tar_of(mixed(images(names_of(*parts.values())))))}, in_name_order(
        parts[split]
    )


def food101(n, split):
    sizes = {"train": 3, "test": 3, split: n}
    parts = {
        part: _in_folders("food101", size, f"food-101/images/{{category}}/{len(part)}{{i}}.jpg")
        for part, size in sizes.items()
    }
    members = images(names_of(*parts.values()))
    for part, samples in parts.items():
        members[f"food-101/meta/{part}.txt"] = lines(name[16:-4] for name in names_of(samples))
    return {"food-101.tar.gz": gz(tar_of(mixed(members)))}, parts[split]


def dtd(n, split, fold):
    every = _in_folders("dtd", 3 * n, "dtd/images/{category}/{category}_{i:04d}.jpg")
    members, joint = images([*names_of(every), "dtd/images/waffled/.directory"]), []
    for i, sample in enumerate(every):
        key = sample["image"].decode()[11:]
        sample["joint_categories"] = {key.partition("/")[0], *["dotted", "grid"][: i % 3]}
        joint.append(f"{key} {' '.join(sample['joint_categories'])} ")
    members["dtd/labels/labels_joint_anno.txt"], parts = lines(mixed(joint)), {}
    for number, (place, part) in product(range(1, 11), enumerate(["train", "val", "test"])):
        parts[part, number] = random.Random(number).sample(every, 3 * n)[place::3]
        members[f"dtd/labels/{part}{number}.txt"] = lines(name[11:] for name in names_of(parts[part, number]))
    return {"dtd-r1.0.1.tar.gz": gz(tar_of(mixed(members)))}, parts[split, fold]


def gtsrb(n, split):
    samples, tables = [], {}
    for i in range(n):
        label = i % 3 * 21
        folder, table, name = "GTSRB/Final_Test/Images", "GT-final_test.csv", f"{i:05d}.ppm"
        if split == "train":
            folder, name = f"GTSRB/Training/{label:05d}", f"00000_{i // 3:05d}.ppm"
            table = f"{folder}/GT-{label:05d}.csv"
        tables.setdefault(table, []).append(f"{name};30;31;5;6;{i};26;{label}\r")
        samples.append(picture(f"{folder}/{name}", label=label, bounding_boxes=np.int64([[5, 6, i, 26]])))
    header = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\r"
    tables = {table: lines([header, *mixed(rows)]) for table, rows in tables.items()}
    members = images([*names_of(samples), "GTSRB/Readme.txt"])
    if split == "train":
        return {"GTSRB-Training_fixed.zip": zip_of(mixed(members | tables))}, in_name_order(samples)
    members["GTSRB/Final_Test/Images/GT-final_test.test.csv"] = b"Filename;Width\n00000.ppm;3\n"
    return {
        "GTSRB_Final_Test_Images.zip": zip_of(mixed(members)),
        "GTSRB_Final_Test_GT.zip": zip_of(tables),
    }, samples


def pets(n, split):
    parts, notes = (
        {"trainval": [], "test": []},
        {"annotations/list.txt": b"#Image CLASS-ID SPECIES BREED ID\n"},
    )
    for part, samples in parts.items():
        rows = []
        for i, (label, category) in enumerate(spread("oxford-iiit-pet", n)):
            name = f"{category.replace(' ', '_')}_{len(part)}{i}"
            rows.append(f"{name} {label + 1} {i % 2 + 1} 9")
            trimap = picture(f"annotations/trimaps/{name}.png", "segmentation_path", "segmentation")
            notes |= images([f"annotations/trimaps/{name}.png", f"annotations/trimaps/._{name}.png"])
            samples.append(
                picture(
                    f"images/{name}.jpg", "image_path", label=label, species=["cat", "dog"][i % 2], **trimap
                )
            )
        notes[f"annotations/{part}.txt"] = lines(rows)
    members = images([*names_of(*parts.values()), "images/Abyssinian_80.mat"])
    return {
        "images.tar.gz": gz(tar_of(mixed(members))),
        "annotations.tar.gz": gz(tar_of(mixed(notes))),
    }, parts[split]


def voc(n, split, year, task):
    def box(*corners):
        return "<bndbox><xmax>{2}</xmax><xmin>{0}</xmin><ymax>{3}</ymax><ymin>{1}</ymin></bndbox>".format(
            *corners
        )

    top, members, samples = f"VOCdevkit/VOC{year}", {}, {}
    for i, (label, category) in enumerate(spread("voc", 2 * n)):
        name = f"{year}_{i:06d}"
        head = f"<part><name>head</name>{box(9, 9, 9, 9)}</part>"
        objects = f"<object>{head}<name>{category}</name>{box(1, 2, i, 4)}</object>" * (i % 3)
        members[f"{top}/Annotations/{name}.xml"] = f"<annotation>{objects}</annotation>".encode()
        image, mask = f"{top}/JPEGImages/{name}.jpg", f"{top}/SegmentationClass/{name}.png"
        members |= images([image, mask, f"{top}/SegmentationObject/{name}.png"])
        boxes, labels = np.int64([[1, 2, i, 4]]).repeat(i % 3, 0), np.int64([label] * (i % 3))
        annotation = {"ann_path": f"{name}.xml", "bounding_boxes": boxes, "labels": labels}
        samples[name] = picture(image, "image_path") | (
            annotation if task == "detection" else picture(mask, "ann_path", "segmentation")
        )
    listed = {}
    for kind, part in product(["Main", "Segmentation", "Layout"], ["train", "val", "trainval", "test"]):
        listed[kind, part] = random.Random(kind + part).sample(list(samples), n)
        members[f"{top}/ImageSets/{kind}/{part}.txt"] = lines(listed[kind, part])
        members[f"{top}/ImageSets/{kind}/cat_{part}.txt"] = b"0 -1\n"
    dates = {
        "2007": "06-Nov",
        "2008": "14-Jul",
        "2009": "11-May",
        "2010": "03-May",
        "2011": "25-May",
        "2012": "11-May",
    }
    files = {
        f"VOC{'test' if split == 'test' else 'trainval'}_{dates[year]}-{year}.tar": tar_of(mixed(members))
    }
    return files, [samples[name] for name in listed["Main" if task == "detection" else "Segmentation", split]]


def imagenet(n, split):
    wnids = vision.info("imagenet")["wnids"]
    labels = [None if split == "test" else i % 5 * 249 for i in range(n)]
    samples = [
        picture(
            f"{wnids[label]}_{i}.JPEG" if split == "train" else f"ILSVRC2012_{split}_{i + 1:08d}.JPEG",
            label=label,
            wnid=None if label is None else wnids[label],
        )
        for i, label in enumerate(labels)
    ]
    members = images(names_of(samples))
    if split == "test":
        return {
            "ILSVRC2012_img_test_v10102019.tar": tar_of(mixed({f"test/{k}": v for k, v in members.items()}))
        }, samples
    if split == "train":
        used = sorted({sample["wnid"] for sample in samples})
        inner = {f"{wnid}.tar": tar_of([pair for pair in mixed(members) if wnid in pair[0]]) for wnid in used}
        return {"ILSVRC2012_img_train.tar": tar_of(mixed(inner))}, in_name_order(samples)
    order = mixed(wnids[::3])
    synsets = [(i, wnid, "words", "gloss", 0) for i, wnid in enumerate(order, 1)] + [
        (1001, "n00001740", "entity", "", 2)
    ]
    fields = [(field, object) for field in ("ILSVRC2012_ID", "WNID", "words", "gloss", "num_children")]
    numbers = {wnid: i for i, wnid in enumerate(order, 1)}
    devkit = {
        "ILSVRC2012_devkit_t12/data/meta.mat": mat(
            {"synsets": np.array(synsets, fields)[:, None]}, do_compression=True
        ),
        "ILSVRC2012_devkit_t12/data/ILSVRC2012_validation_ground_truth.txt": lines(
            numbers[each["wnid"]] for each in samples
        ),
    }
    return {
        "ILSVRC2012_img_val.tar": tar_of(mixed(members)),
        "ILSVRC2012_devkit_t12.tar.gz": gz(tar_of(devkit)),
    }, samples


def coco(n, split, year, annotations):
    names = [f"{split}{year}/{i:012d}.jpg" for i in range(n + bool(annotations))]
    files = {f"{split}{year}.zip": zip_of(mixed(images(names)))}
    if annotations is None:
        return files, [picture(name) for name in names]
    square, crowd = np.zeros((2, 4, 5), bool)
    square[1:3, 1:4], crowd[2:, 0], crowd[0, 1] = True, True, True
    order = mixed(range(n))
    notes = [
        {"id": 2 * i + second, "image_id": 100 + i, "caption": f"{i}, {second}", "category_id": [18, 90][second], "area": i + 0.5,
         "iscrowd": second, "bbox": [1, 2.5, i, 4], "segmentation": [[[1, 1, 4, 1, 4, 3, 1, 3]], {"counts": [2, 3, 15], "size": [4, 5]}][second]}
        for second in (0, 1) for i in order
    ]
    about = mixed(
        {"id": 100 + i, "file_name": name[-16:], "height": 4, "width": 5} for i, name in enumerate(names)
    )
    members = {
        f"annotations/{kind}_{part}{year}.json": b"{}"
        for kind in ("instances", "captions")
        for part in ("train", "val")
    }
    members[f"annotations/{annotations}_{split}{year}.json"] = json.dumps(
        {"images": about, "annotations": notes}
    ).encode()

    def fields(i):
        if annotations == "captions":
            return {"captions": [f"{i}, 0", f"{i}, 1"]}
        return {
            "segmentations": np.array([square, crowd]),
            "areas": np.float32([i + 0.5] * 2),
            "crowds": np.array([False, True]),
            "bounding_boxes": np.float32([[1, 2.5, i, 4]] * 2),
            "labels": np.int64([18, 90]),
            "super_categories": ["animal", "indoor"],
        }

    files[f"annotations_trainval{year}.zip"] = zip_of(members)
    return files, [picture(names[i], ann_ids=[2 * i, 2 * i + 1], **fields(i)) for i in order]


def _each(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


_TWO, _THREE, _TASKS = ["train", "test"], ["train", "val", "test"], ["detection", "segmentation"]
# Each dataset's generator, and every combination of its options.
LAYOUTS = {
    "caltech101": (caltech101, [{}]),
    "caltech256": (caltech256, [{}]),
    "cifar10": (cifar10, _each(split=_TWO)),
    "cifar100": (cifar100, _each(split=_TWO)),
    "coco": (
        coco,
        _each(split=["train", "val"], year=["2017", "2014"], annotations=["instances", "captions", None]),
    ),
    "country211": (country211, _each(split=_THREE)),
    "dtd": (dtd, _each(split=_THREE, fold=range(1, 11))),
    "emnist": (
        emnist,
        _each(split=_TWO, image_set=["Balanced", "By_Merge", "By_Class", "Letters", "Digits", "MNIST"]),
    ),
    "eurosat": (eurosat, [{}]),
    "fashionmnist": (mnist, _each(split=_TWO)),
    "fer2013": (fer2013, _each(split=_TWO)),
    "food101": (food101, _each(split=_TWO)),
    "gtsrb": (gtsrb, _each(split=_TWO)),
    "imagenet": (imagenet, _each(split=_THREE)),
    "kmnist": (mnist, _each(split=_TWO)),
    "mnist": (mnist, _each(split=_TWO)),
    "oxford-iiit-pet": (pets, _each(split=["trainval", "test"])),
    "qmnist": (qmnist, _each(split=[*_TWO, "test10k", "test50k", "nist"])),
    "semeion": (semeion, [{}]),
    "svhn": (svhn, _each(split=[*_TWO, "extra"])),
    "usps": (usps, _each(split=_TWO)),
    "voc": (
        voc,
        _each(split=["train", "val", "trainval"], year=list(map(str, range(2007, 2013))), task=_TASKS)
        + _each(split=["test"], year=["2007"], task=_TASKS),
    ),
}


def plain(sample):
    """Return what ``==`` compares exactly: types count, and of a path only its base name."""

    def value(key, item):
        if isinstance(item, np.ndarray):
            return item.dtype.str, item.shape, item.tobytes()
        return type(item).__name__, item.rpartition("/")[2] if key.endswith("path") else item

    return {key: value(key, item) for key, item in sorted(sample.items())}
