"""Keeping a stream's input, state and output in step, whenever the process is killed.

The state is saved before the rows that it accounts for are written, and holds their text. On a restart the part of
that text which did not get out is written, and the lines that the state has seen are skipped if they come again.
"""

import os
import stat
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from unnoise.models.parameters import checked_count
from unnoise.streams import files

OPENING = 32  # an input that starts with the same lines as before, so many or all, is the same input again


class Place:
    """How far an input has been read."""

    def __init__(self) -> None:
        self.lines, self.digest = 0, 0
        self.opening: list[int] = []
        self._seen: Place | None = None  # what an earlier run read, while this input may turn out to repeat it
        self._held: list[bytes] = []

    def content(self) -> dict[str, Any]:
        place = self._seen or self
        return {"lines": place.lines, "digest": place.digest, "opening": place.opening}

    def expect(self, content: dict[str, Any]) -> None:
        self._seen = seen = Place()
        seen.lines, seen.digest = (checked_count(content[name], name, 0) for name in ("lines", "digest"))
        seen.opening = [checked_count(digest, "opening", 0) for digest in content["opening"]]
        if len(seen.opening) != min(seen.lines, OPENING):
            raise ValueError("its opening lines do not fit its count of lines")
        self._seen = seen if seen.lines else None

    def restart(self) -> None:
        """Another input follows."""
        self.lines, self.digest, self.opening, self._seen, self._held = 0, 0, [], None, []

    def fresh(self, lines: list[bytes]) -> list[bytes]:
        """Count these lines, and return those that no earlier run has taken. The last is number `self.lines`."""
        found: list[bytes] = []
        while lines:
            seen = self._seen
            count = 1 if self.lines < OPENING else seen.lines - self.lines if seen else len(lines)
            part, lines = lines[:count], lines[count:]
            self.lines, self.digest = self.lines + len(part), zlib.crc32(b"\n".join([b"", *part]), self.digest)
            if self.lines <= OPENING:
                self.opening.append(self.digest)
            if seen is None:
                found += part
                continue
            self._held += part * (self.lines <= OPENING)
            if self.lines <= OPENING and self.digest != seen.opening[self.lines - 1]:
                found, self._seen = self._held, None
            elif self.lines == seen.lines:
                if self.digest != seen.digest:
                    raise ValueError(
                        f"the input starts as it did before, but its first {seen.lines} lines have changed since; "
                        "delete the --state file and the output to start again"
                    )
                self._seen = None
        return found


class Journal:
    """Writes to `output`, and with a `path` keeps the state there."""

    def __init__(self, path: Path | None, output: BinaryIO) -> None:
        self._path, self._output, self._number = path, output, 0
        self._unsent, self._before = b"", list[int]()

    def _position(self) -> list[int] | None:
        """The inode and size of the output, if it is a regular file."""
        try:
            status = os.fstat(self._output.fileno())
        except OSError:
            return None
        return [status.st_ino, status.st_size] if stat.S_ISREG(status.st_mode) else None

    @property
    def _marker(self) -> Path:
        return Path(f"{self._path}.unsent")

    def write(self, text: bytes) -> None:
        self._output.write(text)
        self._output.flush()

    def commit(self, content: Any, text: str) -> None:
        """`content()` gives the state after the rows in `text`."""
        data = text.encode()
        if self._path is None:
            return self.write(data)
        self._number += 1
        if (position := self._position()) is not None:
            os.fsync(self._output.fileno())
        self._marker.write_text(str(self._number))
        files.write(self._path, "watch", content() | {"number": self._number, "output": position, "unsent": text})
        self.write(data)
        self._marker.unlink()

    @contextmanager
    def resuming(self) -> Iterator[dict[str, Any] | None]:
        """Give the saved state, if there is one. Once the caller has accepted it, call `finish`."""
        if self._path is None or not self._path.exists():
            yield None
            return
        with files.reading(self._path, "watch") as content:
            self._number, self._unsent = checked_count(content["number"], "number"), content["unsent"].encode()
            self._before = content["output"] and [checked_count(value, "output", 0) for value in content["output"]][:2]
            yield content

    def finish(self, header: str) -> None:
        """Write what the last run saved and did not get out. Another output file than before gets the header first."""
        now, before, unsent = self._position(), self._before, self._unsent
        if now and before and now[0] == before[0] and now[1] >= before[-1]:
            self.write(unsent[now[1] - before[-1] :])
        else:
            cut_off = self._marker.exists() and self._marker.read_bytes() == str(self._number).encode()
            unsent = unsent if cut_off else b""
            new_file = now is not None and now[1] == 0 and not unsent.startswith(header.encode())
            self.write(header.encode() * new_file + unsent)
        self._marker.unlink(missing_ok=True)
