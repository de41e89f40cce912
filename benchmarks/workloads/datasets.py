"""A set shaped like Caltech101: JPEGs in a ``.tar.gz``, joined to MAT annotations, shuffled."""

import io
import os
import random
import shutil
import tarfile
from functools import partial
from itertools import chain

from benchmarks.workload import Workload, in_any_order

SAMPLES, PARTS = 8677, 4
IMAGES, ANNOTATIONS = "101_ObjectCategories", "Annotations"


def _write(root, count):
    """Write the set as folders, as archives, and as archives of a quarter each."""
    import numpy as np
    import scipy.io
    from PIL import Image

    from headrace.datasets.vision import info

    rng = np.random.default_rng(0)
    texture = Image.fromarray(rng.integers(0, 256, (128, 128, 3), np.uint8)).resize((1024, 1024))
    categories = [name for name in info("caltech101")["categories"] if name.islower() and name != "airplanes"]
    members = {IMAGES: [], ANNOTATIONS: []}
    for index, (x, y) in enumerate(rng.integers(0, 700, (count, 2)).tolist()):
        category = categories[index * len(categories) // count]
        image, annotation = io.BytesIO(), io.BytesIO()
        texture.crop((x, y, x + 300, y + 200)).save(image, "JPEG", quality=70)
        shapes = {
            "box_coord": np.uint16([[1, 199, 2, index % 2**16]]),
            "obj_contour": rng.random((2, 20 + x % 40)),
        }
        scipy.io.savemat(annotation, shapes)
        members[IMAGES].append((f"{IMAGES}/{category}/image_{index:04d}.jpg", image.getvalue()))
        members[ANNOTATIONS].append(
            (f"{ANNOTATIONS}/{category}/annotation_{index:04d}.mat", annotation.getvalue())
        )
    for name, data in chain(*members.values()):
        (path := root / "folders" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    shares = {"whole": slice(None)} | {f"part{part}": slice(part, None, PARTS) for part in range(PARTS)}
    for folder, share in shares.items():
        (root / folder).mkdir()
        _pack(root / folder / f"{IMAGES}.tar.gz", members[IMAGES][share], "w:gz", compresslevel=1)
        _pack(root / folder / f"{ANNOTATIONS}.tar", members[ANNOTATIONS][share][::-1], "w")
    shutil.copytree(root / "whole", root / "decompressed")


def _pack(path, members, mode, **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))


def caltech_shaped(inputs):
    root = inputs.root / ("enlarged" if inputs.scale else "") / f"caltech-{inputs.count(SAMPLES)}"
    if not root.exists():  # the first trial writes it for all
        _write(draft := root.with_suffix(".draft"), inputs.count(SAMPLES))
        draft.rename(root)
    return root


def _shuffled(root, decompress=False):
    import headrace as hr
    from headrace.datasets.vision import Caltech101
    from headrace.resources import ManualDownloadResource

    class Generated(Caltech101):
        def _resources(self):
            return [
                ManualDownloadResource("", file_name=f"{IMAGES}.tar.gz", decompress=decompress),
                ManualDownloadResource("", file_name=f"{ANNOTATIONS}.tar"),
            ]

    return hr.Loader(Generated(root, skip_integrity_check=True).shuffle())


def headrace_decompressed(root):
    next(
        iter(_shuffled(root / "decompressed", decompress=True))
    )  # decompressing is done once, like unpacking
    return partial(_shuffled, root / "decompressed", decompress=True)


def headrace_folder(root):
    return partial(_shuffled, root / "folders")


def stdlib_folder(root):
    import numpy as np
    from scipy.io import loadmat

    def samples():
        paths = [
            f"{folder}/{name}" for folder, _, names in os.walk(root / "folders" / IMAGES) for name in names
        ]
        random.shuffle(paths)
        for path in paths:
            shapes = loadmat(
                path.replace(IMAGES, ANNOTATIONS).replace("/image_", "/annotation_")[:-3] + "mat"
            )
            box = shapes["box_coord"][:, [2, 0, 3, 1]].astype(np.int64)
            with open(path, "rb") as file:
                yield {"image": file.read(), "bounding_boxes": box, "contour": shapes["obj_contour"].T}

    return samples


def headrace_compressed(root):
    return _shuffled(root / "whole")


def headrace_quarters(root):
    """At linear cost four quarters take as long as the whole. At quadratic cost they take a quarter."""
    return chain.from_iterable(_shuffled(root / f"part{part}") for part in range(PARTS))


def pairings(samples):
    return [(len(each["image"]), each["bounding_boxes"].item(2), len(each["contour"])) for each in samples]


_row = partial(Workload, input=caltech_shaped, consume=pairings, checksum=in_any_order)
ROWS = [
    _row("caltech101", ways=[headrace_decompressed, headrace_folder, stdlib_folder], target=1, prepares=True),
    _row("caltech101-gzip", ways=[headrace_compressed, headrace_quarters], target=0.7),
]
