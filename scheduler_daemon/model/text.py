"""Text that comes from outside: decoding it, and showing it safely."""

import codecs
import gzip
import io
import os
import re
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path

from scheduler_daemon.model.errors import InvalidInput

MAX_FILE_BYTES = 1 << 30

_MOST_NAMED = 10
_BYTE_ORDER_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),  # before UTF-16, whose mark it starts with
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_USER_AND_PASSWORD = re.compile(r"(://|,)([^:/@,\s]*):\S*?@(?=[^@,\s]*(?:,|\s|$))")
_PASSWORD_PARAMETER = re.compile(r"(password=)[^&\s]*", re.IGNORECASE)


def read_text(path: str | Path, *, errors: str = "strict", gunzip: bool = False) -> str:
    """A file's text with plain newlines, in whichever Unicode form it was saved. `-` is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file:
            too_large = os.fstat(file.fileno()).st_size > MAX_FILE_BYTES
            raw = b"" if too_large else file.read(MAX_FILE_BYTES + 1)  # a pipe has no size
    except OSError as error:
        raise InvalidInput(f"{path}: {error.strerror}") from None
    if gunzip and raw.startswith(b"\x1f\x8b"):
        try:
            raw = gzip.GzipFile(fileobj=io.BytesIO(raw)).read(MAX_FILE_BYTES + 1)
        except (OSError, EOFError, zlib.error) as error:
            raise InvalidInput(f"{path}: not a whole gzip file: {error}") from None
    if too_large or len(raw) > MAX_FILE_BYTES:
        raise InvalidInput(f"{path}: larger than the limit of 1 GiB")
    try:
        text = raw.decode(_encoding(raw), errors)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}, line {line}: not valid Unicode; save the file as UTF-8") from None
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _encoding(raw: bytes) -> str:
    for mark, encoding in _BYTE_ORDER_MARKS:
        if raw.startswith(mark):
            return encoding
    if raw[:2].count(0) == 1:
        return "utf-16-be" if raw[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def printable(text: str) -> str:
    """Escape what would break a log line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def first_few(items: list[str]) -> str:
    more = len(items) - _MOST_NAMED
    return printable(", ".join(items[:_MOST_NAMED])) + (f" and {more} more" if more > 0 else "")


def mask_passwords(text: str) -> str:
    """Hide the passwords of the URLs in `text`."""
    return _PASSWORD_PARAMETER.sub(r"\1***", _USER_AND_PASSWORD.sub(r"\1\2:***@", text))
