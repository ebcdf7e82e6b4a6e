"""Reading lines as they are written, from a pipe or a growing file."""

import codecs
import os
import stat
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from unnoise.io.formats import decode

MAX_LINE = 1 << 20  # bytes
_POLL = 0.05
_CHUNK = 1 << 18


def follow(path: Path, wait: bool, waiting: Callable[[], None]) -> Iterator[list[bytes] | None]:
    """Whole lines, as many as have arrived. None says that the file was replaced or cut, and starts again."""
    while True:
        with open(sys.stdin.fileno() if str(path) == "-" else path, "rb", 0, closefd=str(path) != "-") as file:
            grows = wait and str(path) != "-" and stat.S_ISREG(os.fstat(file.fileno()).st_mode)
            rest = b""
            while True:
                replaced = grows and _is_replaced(path, file)
                if chunk := file.read(_CHUNK):
                    *lines, rest = (rest + chunk).split(b"\n")
                    if len(rest) > MAX_LINE:
                        raise ValueError(f"a line is longer than {MAX_LINE} bytes; watch reads text, a row to a line")
                    yield from [[line.rstrip(b"\r") for line in lines]] * bool(lines)
                elif not grows or replaced:
                    break
                else:
                    waiting()
                    time.sleep(_POLL)
        yield from [[rest.rstrip(b"\r")]] * bool(rest)
        if not grows:
            return
        yield None


def decoded(first: int, lines: list[bytes], encoding: str | None) -> list[tuple[int, str]]:
    """Lines as text, numbered from `first`, without the NULs that a logger leaves when it loses power."""
    if first == 1 and lines[0].startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise ValueError("watch cannot follow text in UTF-16; write it as UTF-8")

    def rows(data: bytes) -> list[str]:
        return decode(data, encoding).replace("\0", "").split("\n")

    if (whole := b"\n".join(lines)).isascii() and b"\r" not in whole:  # no line can change how another is decoded
        return list(enumerate(rows(whole), first))
    return [(number, row) for number, line in enumerate(lines, first) for row in rows(line)]


def _is_replaced(path: Path, file: Any) -> bool:
    try:
        now = path.stat()
    except FileNotFoundError:
        return False
    return not os.path.samestat(now, os.fstat(file.fileno())) or now.st_size < file.tell()
