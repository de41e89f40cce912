"""The names in a URL: of its host, of its file, and of the URL itself without its secrets."""

from __future__ import annotations

import re

from headrace._core.seeds import derive

_DRIVE_HOSTS = ("drive.google.com", "docs.google.com", "drive.usercontent.google.com")
_LONGEST_NAME = 180  # bytes: file systems allow 255, and the cache adds to names
_SECRET = (
    r"(x-(amz|goog|oss|obs|tos|bce)-|q-(sign-|ak|key-|header-|url-)).*|expires|policy|key-pair-id|sig|pass|pwd"
    r"|(aws|oss|google)?access_?(key)?_?id|hdn(ts|ea)|jwt|rlkey|resourcekey|temp_url_.*"
    r"|.*(signature|password|passwd|secret|credentials?|authorization|hmac|(api|access|secret)[-_]?key"
    r"|(access|auth|api|private|security|session|id|hf)[-_]?token)"
)
_OF_AZURE = (
    r"s([vspetri]|rt|pr|ip|dd|es|cid|[au]oid|uoid|k[a-z]+)"  # the parts of a signature, beside its "sig"
)
_EITHER = (
    r".*(token|key|auth|ticket)|code|session(_?id)?"  # these may be a secret, or say which file is meant
)


def public_name(url: str) -> str:
    """Return ``url`` without its password and signature, as items have it. Any other path stays as it is.

    A value that may be a secret, or may choose the file, becomes a digest, so that names stay distinct.

    >>> public_name("https://me:pw@example.org/a.tar?v=2&X-Amz-Signature=5e")
    'https://example.org/a.tar?v=2'
    """
    if "://" not in url:
        return url
    # Over HTTP, the user may be a token. Elsewhere it may say where the file is, as in abfs://box@account.
    url = re.sub(r"(?i)(https?://)[^/?#]*@", r"\1", url)
    url = re.sub(r"(://[^/:@]*):(?!:)[^/]*@", r"\1@", url)
    return re.sub(r"(?i)(https?://[^?#]*)\?([^#]*)", lambda found: found[1] + _harmless(found[2]), url)


def _harmless(query: str) -> str:
    pairs = [pair.partition("=") for pair in query.split("&")]
    secret = f"{_SECRET}|{_OF_AZURE}" if any(name == "sig" for name, _, _ in pairs) else _SECRET
    kept = [
        name + equals + (_digest(value) if value and re.fullmatch(_EITHER, name.lower()) else value)
        for name, equals, value in pairs
        if not re.fullmatch(secret, name.lower())
    ]
    return "?" + "&".join(kept) if kept else ""


def _digest(value: str) -> str:
    return value if re.fullmatch(r"~[\da-f]{16}", value) else f"~{derive(value):016x}"


def host_of(url: str) -> str | None:
    from urllib.parse import urlsplit

    try:
        return urlsplit(url).hostname
    except ValueError:  # the request will say what is wrong with it
        return None


def origin_of(url: str) -> str:
    """Return the scheme, host and port of an http(s) URL, in one spelling."""
    scheme, _, rest = url.lower().partition("://")
    host = re.split(r"[/?#\\]", rest, maxsplit=1)[0].rpartition("@")[2]
    return f"{scheme}://{host.removesuffix(':443' if scheme == 'https' else ':80')}"


def is_drive(url: str) -> bool:
    return host_of(url) in _DRIVE_HOSTS


def drive_id(url: str) -> str | None:
    found = re.search(r"(?:/d/|[?&]id=)([\w-]+)", url)
    return found and found[1]


def name_in(url: str) -> str:
    """Return the last part of the URL's path as a file name, or "" if it has none."""
    from urllib.parse import unquote

    path = re.split(r"[?#]", url)[0].partition("://")[2].partition("/")[2]
    return safe_name(unquote(path.rstrip("/").rpartition("/")[2]))


def safe_name(name: str) -> str:
    """Return a name that stays inside its folder on any system and is not hidden, or ""."""
    name = re.sub(r'[\x00-\x1f<>:"|?*]', "_", re.split(r"[/\\]", name)[-1]).strip(". ")
    if re.match(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name, re.IGNORECASE):  # devices on Windows
        name = f"_{name}"
    return name.encode(errors="replace")[-_LONGEST_NAME:].decode(errors="ignore").lstrip(". ")
