"""A step that decodes the fields of a sample."""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Mapping
from typing import Any

from headrace._core.cursor import Cursor
from headrace._core.errors import ArgumentError, ArgumentTypeError, LimitError
from headrace._core.pipe import IterDataPipe
from headrace._core.settings import Limits
from headrace._core.traits import ONE_FOR_ONE
from headrace._io.compression.codecs import DecodedSource
from headrace._io.formats.table import CODECS, kind_by_suffix
from headrace._io.media import audio, video
from headrace._io.media.containers import MediaError
from headrace._io.media.decoders import BY_COLUMN, BY_SUFFIX, Decoder, Options, by_content, is_the_files
from headrace._io.media.errors import PictureError
from headrace._io.placeholders import refuse_placeholder
from headrace._io.streams.source import BytesSource
from headrace._io.streams.stream import Stream
from headrace._pipes.arguments import check_sizes, same_length_as, settings
from headrace._pipes.readers.decoding import UndecodableError

_BYTES = (bytes, bytearray, memoryview)
_CELL = {"bytes", "path"}  # how the Hugging Face Hub stores a file in a table


class SampleDecoder(IterDataPipe[Any]):
    """Yields each sample with its pictures, audio, video, JSON, text, integers and ``.npy`` arrays decoded.

    A field is known by its suffix, such as ``.jpg`` or ``.json.gz``, by the path in a ``{bytes, path}`` cell,
    or else by its content. Other fields stay as they are, and nothing is unpickled. Put it below the shuffle,
    so that the buffer holds the small, encoded samples.

    It opens no paths. If a manifest names the files, read their bytes in a ``.map()`` before it.

    A picture becomes uint8 RGB of 3 x height x width, a video frames x 3 x height x width, and audio float32.

    Args:
        fields: The fields to decode. "jpg" also finds ".jpg". Without any, it decodes all that it knows.
        sample_rate: Resample audio to this rate, and give the bare array. Without it, audio keeps its own rate,
            and is ``{"array": samples, "sampling_rate": rate}``.
        mono: Give the mean of the channels, in one dimension. Otherwise audio is time x channels.
        frames: How many evenly spaced frames to take of a video. Without it, all are taken.
        frame_size: Scale the middle square of each frame to this side, so that any videos can be batched.

    >>> list(IterableWrapper([{"__key__": "a", ".cls": b"7", ".json": b"[1]", ".bin": b"raw"}]).decode())
    [{'__key__': 'a', '.cls': 7, '.json': [1], '.bin': b'raw'}]
    """

    _traits = ONE_FOR_ONE._replace(
        does="maps",
        advice="{step} takes the most time. Add workers, and use .decode_image() for pictures that you resize.",
    )
    _settings = settings("fields", "sample_rate", "mono", "frames", "frame_size")
    __len__ = same_length_as("source_datapipe")

    def __init__(
        self,
        source_datapipe: IterDataPipe[Any],
        *fields: str,
        sample_rate: int | None = None,
        mono: bool = True,
        frames: int | None = None,
        frame_size: int | None = None,
    ) -> None:
        for field in fields:
            if not isinstance(field, str):
                raise ArgumentTypeError(
                    f'decode takes the names of fields, such as ".jpg", not {field!r:.80}. Use .map() for a '
                    "decoder of your own, and keywords for the rest, such as sample_rate=16000."
                )
        sizes = {"sample_rate": sample_rate, "frames": frames, "frame_size": frame_size}
        for name, size in sizes.items():
            if size is not None and not hasattr(size, "__index__"):
                raise ArgumentTypeError(f"{name} must be an integer, not {size!r:.80}.")
        check_sizes(**sizes)
        if sample_rate or not mono:
            audio.check_installed()
        if frames or frame_size:
            video.check_installed()
        self.source_datapipe = source_datapipe
        self.fields = list(fields)
        self.sample_rate, self.frames, self.frame_size = (size and int(size) for size in sizes.values())
        self.mono = bool(mono)
        self.limits = Limits.from_environment()

    def _run(self, cursor: Cursor) -> Iterator[Any]:
        options = Options(self.limits, self.sample_rate, self.mono, self.frames, self.frame_size)
        idle = cursor.may_idle()
        for item in cursor.through(self.source_datapipe, wants_bytes=True):
            if idle.is_set and idle.holds():
                yield None
                continue
            try:
                yield self._decoded(item, options)
            except Exception as error:
                cursor.failed(error, item)

    def _arguments(self) -> list[str]:
        sizes = self._named("sample_rate", "frames", "frame_size")
        return [*map(repr, self.fields), *(f"{name}={size}" for name, size in sizes.items() if size)]

    def _decoded(self, item: Any, options: Options) -> Any:
        if not isinstance(item, Mapping):
            if self.fields or not _is_file(item):
                raise ArgumentTypeError(
                    f"decode takes dicts, or (name, data) pairs if it is given no fields, but got {item!r:.80}. "
                    "Put it above .batch(), and below .webdataset() or a parser."
                )
            path = os.fspath(item[0])
            return item[0], _Field(path, options).decoded(item[1], path)
        named = dict.fromkeys(each for field in self.fields for each in (field, f".{field}") if each in item)
        if self.fields and not named:
            raise ArgumentError(f"decode found none of the fields {self.fields} among {list(item)!r:.200}.")
        if named and all(_is_media_path(field, item[field]) for field in named):
            first = next(iter(named))
            raise ArgumentTypeError(
                f"decode needs a file's bytes, but the field {first!r} has only its path, and decode opens nothing "
                f"that data names. Before it, put .map(lambda path: Path(folder, path).read_bytes(), {first!r}), or "
                f".fetch({first!r}) for URLs."
            )
        sample, key = dict(item), item.get("__key__")
        for field in named or item:
            if not isinstance(value := item[field], (str, int, float)):
                has_suffix = isinstance(field, str) and field.startswith(".")
                name = f"{key}{field}" if has_suffix and key else f"the field {field!r}"
                reader = _Field(name, options, field, is_named=bool(named))
                sample[field] = reader.decoded(value, str(field) if has_suffix else None)
        return sample


def _is_file(item: Any) -> bool:
    return isinstance(item, (tuple, list)) and len(item) == 2 and isinstance(item[0], (str, os.PathLike))


def _is_media_path(field: str, value: Any) -> bool:
    """Say whether the value names a picture, a clip or a video. A caption may only look as if it did."""
    if not isinstance(value, (str, os.PathLike)):
        return False
    own, named = _by_suffix(f".{field}")[0], _by_suffix(os.fsdecode(value))[0]
    return bool(named and named.columns and (own is None or own.columns))


class _Field:
    """Decodes one field's value. Errors call it ``name``. One that the user named must be decodable."""

    def __init__(self, name: str, options: Options, column: Hashable = "", *, is_named: bool = False) -> None:
        self.name, self.options, self.is_named = name, options, is_named
        self.by_column = BY_COLUMN.get(str(column).lower().removeprefix("."))

    def decoded(self, value: Any, path: str | None) -> Any:
        """Decode ``value``, or the files in it. ``path`` ends with its suffix, if it has one."""
        if isinstance(value, _BYTES) or hasattr(value, "read"):
            return self._file(value, path)
        if type(value) is dict and value.keys() == _CELL:
            return self._cell(value)
        if type(value) is list and isinstance(next((v for v in value if v is not None), 0), (dict, *_BYTES)):
            return [each if type(each) is list else self.decoded(each, path) for each in value]
        return value

    def _file(self, value: Any, path: str | None) -> Any:
        decoder, codec = _by_suffix(path) if path else (None, None)
        decoder = decoder or self.by_column
        # Another suffix says that it is something else, and a stream cannot be looked at without using it up.
        if not (decoder or self.is_named) and (path or not isinstance(value, _BYTES)):
            return value
        data = _content(value)
        if codec:
            data = self._decompressed(data, codec)
        return self._as(decoder or by_content(data), data, value)

    def _cell(self, cell: dict[str, Any]) -> Any:
        data, path = cell["bytes"], cell["path"]
        if not isinstance(data, bytes | None) or not isinstance(path, str | None):
            return cell
        decoder, codec = _by_suffix(path or "")
        if data is None:
            if path is None:
                return None
            if not (decoder or self.by_column or self.is_named):
                return cell
            raise UndecodableError(
                f"Cannot decode {self.name}: it has no bytes, only the path {path!r:.200}, and decode opens "
                'nothing that data names. Fill in its "bytes" with .map(), or name only the other fields.'
            )
        if codec and decoder:
            data = self._decompressed(data, codec)
        return self._as(decoder or self.by_column or by_content(data), data, cell, path)

    def _decompressed(self, data: bytes, codec: str) -> bytes:
        limits = self.options.limits
        with Stream(DecodedSource(self.name, BytesSource(self.name, data), codec, limits)) as stream:
            return stream.read()

    def _as(self, decoder: Decoder | None, data: bytes, otherwise: Any, path: str | None = None) -> Any:
        if decoder is None and not self.is_named:
            return otherwise
        name = f"{self.name} ({path:.200})" if path else self.name
        refuse_placeholder(name, data)
        if decoder is None:
            raise UndecodableError(
                f"Cannot decode {name}: neither its suffix nor its content is of a format that decode knows. "
                "Decode it with .map()."
            )
        try:
            return decoder.decode(data, self.options)
        except LimitError as error:
            raise LimitError(f"Cannot decode {name}. {error}") from None
        except Exception as error:
            if not is_the_files(error):
                raise
            is_plain = isinstance(error, (MediaError, PictureError))
            raise UndecodableError(
                f"Cannot decode {name} as {decoder.name}: {'' if is_plain else f'{type(error).__name__}: '}"
                f"{str(error).rstrip('.')}. Fetch or convert it, leave such samples out with .skip_errors(), or "
                "give .decode() only the other fields."
            ) from error


def _by_suffix(path: str) -> tuple[Decoder | None, str | None]:
    """Return the decoder that a path's suffix calls for, and the codec that it is compressed with."""
    stem, dot, suffix = (path.partition("?")[0] if "://" in path else path).lower().rpartition(".")
    if dot and (decoder := BY_SUFFIX.get(suffix)):
        return decoder, None
    if (codec := kind_by_suffix(f"a.{suffix}")) in CODECS:
        return BY_SUFFIX.get(stem.rpartition(".")[2]), codec
    return None, None


def _content(value: Any) -> bytes:
    if isinstance(value, _BYTES):
        return bytes(value)
    try:
        data = value.read()
    finally:
        value.close()
    return data.encode() if isinstance(data, str) else bytes(data)
