"""A step that decodes, crops and resizes a picture of each sample."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from math import inf
from operator import index
from typing import Any, Literal

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError, HeadraceError
from headrace._core.pipe import IterDataPipe
from headrace._core.seeds import random_words
from headrace._core.settings import Limits
from headrace._core.traits import ONE_FOR_ONE, Traits
from headrace._io.media.crops import WORDS, center_crop, random_crop
from headrace._io.media.decoders import is_the_files
from headrace._io.media.errors import PictureError
from headrace._io.media.resizing import Cropper, require_packages
from headrace._io.placeholders import refuse_placeholder
from headrace._pipes.arguments import check_sizes, same_length_as, settings
from headrace._pipes.columns import with_result
from headrace._pipes.media.fields import check_field, value_in
from headrace._pipes.readers.decoding import UndecodableError
from headrace._pipes.transforms.mapping import SeededByPosition

_SCALE, _RATIO = (0.08, 1.0), (3 / 4, 4 / 3)
_TRAITS = ONE_FOR_ONE._replace(
    does="maps",
    advice="{step} takes the most time. Add workers, or store the pictures smaller, as plain JPEGs.",
)


class ImageDecoder(SeededByPosition[Any]):
    """Replaces the picture in ``field`` with a crop of it: a uint8 RGB NumPy array of 3 x size x size.

    The picture is turned upright, and resized with antialiasing. Random choices are seeded by the epoch and
    the sample's position. A damaged picture is an error of its sample.

    Args:
        field: The key or index of the picture's bytes or stream. "jpg" also finds the ".jpg" of
            ``webdataset()``. With None, the item is the picture.
        size: The side of the result.
        crop: "center" resizes the picture and keeps its middle. "random" is torchvision's ``RandomResizedCrop``.
        flip: Mirror half of the pictures, at random.
        scale: The least and the most of the picture's area that a random crop covers.
        ratio: The least and the most width of a random crop, for a height of 1.
        resize: The picture's shorter side before a center crop. By default it is 8/7 of ``size``: 256 for 224.

    >>> red = b"P6 1 1 255 " + bytes([255, 0, 0])
    >>> [sample] = IterableWrapper([{"image": red}]).decode_image("image", 2)
    >>> sample["image"].shape, sample["image"][:, 0, 0].tolist()
    ((3, 2, 2), [255, 0, 0])
    """

    _settings = settings("field", "size", "crop", "flip", "scale", "ratio", "resize")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        field: Hashable,
        size: int,
        crop: Literal["random", "center"] = "center",
        flip: bool = False,
        *,
        scale: Sequence[float] = _SCALE,
        ratio: Sequence[float] = _RATIO,
        resize: int | None = None,
    ) -> None:
        check_field(field)
        if crop not in ("random", "center"):
            raise ArgumentError(f"crop must be 'random' or 'center', not {crop!r}.")
        if flip not in (True, False):
            raise ArgumentError(
                f"flip must be True, which mirrors half of the pictures, or False, not {flip!r}."
            )
        self.source_datapipe = source_datapipe
        self.field = field
        self.size = _side("size", size)
        self.crop = crop
        self.flip = bool(flip)
        self.scale = _bounds("scale", scale, _SCALE, 1)
        self.ratio = _bounds("ratio", ratio, _RATIO, inf)
        self.resize = None if resize is None else _side("resize", resize)
        if crop == "center" and (self.scale, self.ratio) != (_SCALE, _RATIO):
            raise ArgumentError("scale and ratio are for crop='random'. Pass that, or leave them out.")
        if self.resize is not None and (crop == "random" or self.resize < self.size):
            raise ArgumentError(f"resize is for crop='center', and must be at least size, which is {size}.")
        self._limits = Limits.from_environment()
        require_packages()  # now, so that a missing one is reported and forked workers have them

    @property
    def _traits(self) -> Traits:
        return _TRAITS._replace(random=self.crop == "random" or self.flip)

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        cropper = Cropper(self.size, self._limits)
        seed_of = self._seeds_by_number(cursor) if self._uses_seeds() else None
        idle = cursor.may_idle()
        items, first = cursor.through_counting(self.source_datapipe)
        for number, item in enumerate(items, first):
            if idle.is_set and idle.holds():
                yield None
                continue
            try:
                key = self._key_in(item)
                words = random_words(WORDS + 1, seed_of(number)) if seed_of else ()
                pixels = self._square(cropper, item, key, words)
                if self.flip and words[WORDS] & 1:
                    pixels = pixels[:, :, ::-1]
                pixels = pixels.copy()  # in planes; collate moves it into the batch while it is in the cache
                yield pixels if key is None else with_result(item, pixels, key, None)
            except Exception as error:
                cursor.failed(error, item)

    def _key_in(self, item: Any) -> Any:
        field = self.field
        if field is not None and isinstance(item, Mapping) and field not in item and f".{field}" in item:
            return f".{field}"
        return field

    def _square(self, cropper: Cropper, item: Any, key: Any, words: Sequence[int]) -> Any:
        data = _bytes_of(value_in(item, key, "decode_image", "picture"))
        if self.crop == "random":
            choose = partial(random_crop, scale=self.scale, ratio=self.ratio, words=words)
        else:
            choose = partial(center_crop, size=self.size, shorter_side=self.resize or self.size * 8 // 7)
        try:
            return cropper.square(data, choose)
        except Exception as error:
            name = _name_of(item, key)
            if isinstance(error, HeadraceError):
                error.add_note(f"It is {name}.")
            if not is_the_files(error):
                raise
            refuse_placeholder(name, data)
            cause = error if isinstance(error, PictureError) else f"{type(error).__name__}: {error}"
            raise UndecodableError(
                f"Cannot decode {name}: {cause if data else 'it is empty'}. Replace it, or leave such samples "
                "out with .skip_errors()."
            ) from error

    def _arguments(self) -> list[str]:
        return [repr(self.field), str(self.size), f"crop={self.crop!r}", *["flip=True"] * self.flip]


def _side(name: str, value: Any) -> int:
    if not hasattr(value, "__index__"):
        raise ArgumentTypeError(f"{name} must be one whole number of pixels, such as 224, not {value!r}.")
    check_sizes(**{name: value})
    return index(value)


def _bounds(name: str, pair: Any, usual: tuple[float, float], most: float) -> tuple[float, float]:
    try:
        low, high = map(float, pair)
    except (TypeError, ValueError):
        low = high = 0
    if not 0 < low <= high <= most or high == inf:
        within = "above 0" if most == inf else f"above 0 and up to {most}"
        raise ArgumentError(
            f"{name} must be a least and a most, {within}, such as ({usual[0]:.3g}, {usual[1]:.3g}), not {pair!r}."
        )
    return low, high


def _bytes_of(value: Any) -> bytes:
    if isinstance(value, Mapping) and value.get("bytes") is not None:  # an image column of the Hub
        value = value["bytes"]
    elif hasattr(value, "read"):
        stream, value = value, value.read()
        stream.close()
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    found = "None" if value is None else f"a value of type {type(value).__name__}"
    raise ArgumentTypeError(
        f"decode_image needs a picture's bytes, or a binary stream, but got {found}. Read the file before it, "
        "and leave the decoding to it."
    )


def _name_of(item: Any, key: Any) -> str:
    """Return what the sample itself says of where its picture is from."""
    if isinstance(item, Mapping):
        if "__key__" in item and isinstance(key, str):
            return f"{item['__key__']}.{key.removeprefix('.')}"
        if isinstance(path := item.get("path"), str):
            return path
    elif isinstance(item, tuple) and key == 1 and isinstance(item[0], str):
        return item[0]
    return "the picture" if key is None else f"the picture in the field {key!r}"
