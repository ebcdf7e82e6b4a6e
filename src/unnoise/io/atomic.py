"""Replacing a file in one step, so that a crash or a full disk leaves the old one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_unfinished: set[str] = set()


@contextmanager
def scratch(beside: Path | None = None) -> Iterator[Path]:
    """A private folder that is removed afterwards, in the folder `beside` or else the system's."""
    folder = tempfile.mkdtemp(prefix=".unnoise-", dir=beside)
    _unfinished.add(folder)
    try:
        yield Path(folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _unfinished.discard(folder)


def remove_unfinished() -> None:
    """Clear every scratch folder, before an exit that will not unwind the stack."""
    for folder in list(_unfinished):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a temporary path of the same name, which takes the place of `path` if the block ends well.

    A link is followed and permissions are kept. A device or a pipe is written to, never replaced.
    """
    given = Path(path)
    special = given.exists() and not given.is_file()
    target = given if special else given.resolve()
    try:
        with scratch(None if special else target.parent) as folder:
            temporary = folder / given.name
            yield temporary
            with temporary.open("rb+") as written:
                if special:
                    with target.open("wb") as device:
                        shutil.copyfileobj(written, device)
                    return
                os.fsync(written.fileno())
            if target.exists():
                shutil.copymode(target, temporary)
            os.replace(temporary, target)
    except OSError as error:
        if error.errno is None or (error.filename and ".unnoise-" not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, str(given)) from None
