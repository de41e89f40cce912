"""Check that zen3geo, unchanged, reads and chips a GeoTIFF with headrace standing in for torchdata.

It needs packages that the tests do not, so run it by hand, in an environment of its own:

    pip install . rioxarray xbatcher torch==2.13.0 && pip install --no-deps zen3geo
    python -m headrace run tools/check_zen3geo.py
"""

import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy
import rasterio
import torchdata
import zen3geo
from torch.utils.data import DataLoader

import headrace

BANDS, SIDE, CHIP = 3, 256, 64


def write_scene(path, pixels):
    layout = {"count": BANDS, "height": SIDE, "width": SIDE, "dtype": pixels.dtype}
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 500_000, 0, -10, 4_000_000)}
    with rasterio.open(path, "w", driver="GTiff", **layout, **place) as scene:
        scene.write(pixels)


def pixels_of(chip):
    return chip.values


def check(how, chips, expected):
    found = sorted(numpy.asarray(chip).tobytes() for chip in chips)
    assert found == sorted(chip.tobytes() for chip in expected), how
    print(f"{how}: {len(found)} chips, each once, pixels equal")


def main(folder):
    assert headrace.IterDataPipe in zen3geo.datapipes.RioXarrayReader.__mro__
    print(f"zen3geo {version('zen3geo')}, torch {version('torch')}, torchdata {torchdata.__version__}")
    scenes = numpy.arange(2 * BANDS * SIDE * SIDE, dtype="int32").reshape(2, BANDS, SIDE, SIDE)
    paths = [str(folder / f"scene{number}.tif") for number in range(len(scenes))]
    for path, pixels in zip(paths, scenes, strict=True):
        write_scene(path, pixels)
    corners = [(y, x) for y in range(0, SIDE, CHIP) for x in range(0, SIDE, CHIP)]
    expected = [scene[:, y : y + CHIP, x : x + CHIP] for scene in scenes for y, x in corners]

    files = torchdata.datapipes.iter.IterableWrapper(paths).shuffle().sharding_filter()
    chips = files.read_from_rioxarray().slice_with_xbatcher(input_dims={"y": CHIP, "x": CHIP}).map(pixels_of)
    check("plain pass", chips, expected)
    spawned = DataLoader(chips, batch_size=None, num_workers=2, multiprocessing_context="spawn")
    check("DataLoader, 2 spawned workers", spawned, expected)

    loader, resumed = headrace.Loader(chips, seed=7), headrace.Loader(chips)
    first = [chip for _, chip in zip(range(21), loader, strict=False)]
    resumed.load_state_dict(loader.state_dict())
    check("headrace.Loader, resumed after 21", [*first, *resumed], expected)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name))
