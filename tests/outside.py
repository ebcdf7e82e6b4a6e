"""Reference data kept beside the checkout. Tests that need it skip where it is absent."""

import os
from pathlib import Path

import pytest

SHARED = Path(os.environ.get("UNNOISE_SHARED", Path(__file__).resolve().parents[2] / "shared"))


def shared(relative):
    """The path of a reference file or folder, such as "data/kalman/nile.csv"."""
    path = SHARED / relative
    if not path.exists():
        pytest.skip(f"reference data not found: {path} (set UNNOISE_SHARED to its folder)")
    return path


def shared_files(pattern):
    """Relative names to parametrise a test with. Without the data there is one, on which `shared` skips."""
    return sorted(path.relative_to(SHARED).as_posix() for path in SHARED.glob(pattern)) or [pattern]
