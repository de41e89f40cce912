"""What the tests of indexes share."""

import io
import random
import tarfile


def tar_of(members):
    """A ``str`` in place of a member's content makes it a link: a hard one, if that name came before."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members:
            info = tarfile.TarInfo(name)
            if isinstance(content, str):
                info.type = tarfile.LNKTYPE if content in archive.getnames() else tarfile.SYMTYPE
                info.linkname, content = content, b""
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def read(item):
    """Return ``item`` with each stream as its name and content, and each dict as its pairs in order."""
    if isinstance(item, dict):
        return "dict", [(key, read(value)) for key, value in item.items()]
    if isinstance(item, (list, tuple)):
        return type(item)(map(read, item))
    return ("stream", item.name, item.read()) if hasattr(item, "read") else item


def assert_same_items(indexed, expected):
    """Check every way of getting at the items: in order, one by one, and in a shuffled group."""
    assert len(indexed) == len(expected)
    assert read(list(indexed)) == expected
    order = random.Random(0).sample(range(len(expected)), len(expected))
    assert [read(indexed[index]) for index in order[:300]] == [expected[index] for index in order[:300]]
    reader = indexed._reader_for_group(order)
    assert [read(reader(index)) for index in order] == [expected[index] for index in order]
