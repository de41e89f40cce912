"""Bytes: streams, HTTP, codecs and archive formats. Nothing here knows of pipes."""
