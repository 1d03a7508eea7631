import gzip
import json
import os
import re
import sys
import zlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from scheduler_daemon.model.errors import InvalidInput

MAX_FILE_BYTES = 1 << 30

_MOST_NAMED = 10
_CHUNK_BYTES = 1 << 20
_USER_AND_PASSWORD = re.compile(r"(://|,)([^:/@,\s]*):\S*?@(?=[^@,\s]*(?:,|\s|$))")
_PASSWORD_PARAMETER = re.compile(r"(password=)[^&\s]*", re.IGNORECASE)


def read_text(path: str | Path, *, errors: str = "strict", max_rows: int = 0) -> str:
    """Return a file's text with plain newlines, in any Unicode form. It may be gzipped.

    The path `-` is standard input. With `max_rows`, lines are limited in number and length.
    """
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else Path(path).open("rb") as file:
            raw = _read_bytes(file, max_rows)
        return raw.decode(json.detect_encoding(raw[:4]), errors).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f"{path}, line {line}: not valid Unicode; save the file as UTF-8") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InvalidInput(f"{path}: not a whole gzip file: {error}") from None
    except (OSError, ValueError) as error:
        raise InvalidInput(f"{path}: {getattr(error, 'strerror', error)}") from None
    except MemoryError:
        raise InvalidInput(f"{path}: too large for the memory that this process may use") from None


def _read_bytes(file: Any, max_rows: int) -> bytearray:
    raw, rows, size = bytearray(), 0, os.fstat(file.fileno()).st_size  # a pipe has no size
    if file.peek(2).startswith(b"\x1f\x8b"):
        file = gzip.GzipFile(fileobj=file)
    while max(size, len(raw)) <= MAX_FILE_BYTES:
        if not (chunk := file.read(_CHUNK_BYTES)):
            return raw
        raw += chunk
        if max_rows:
            rows += (ends := max(chunk.count(b"\n"), chunk.count(b"\r")))
            if not ends and len(chunk) == _CHUNK_BYTES:
                raise ValueError(f"line {rows + 1} is longer than the limit of 1 MiB")
            if rows > max_rows:
                raise ValueError(f"more than the limit of {max_rows} rows")
    raise ValueError("larger than the limit of 1 GiB")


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
