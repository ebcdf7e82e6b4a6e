"""The files that hold models and stream states: versioned JSON, written atomically. See docs/formats.md."""

import base64
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from unnoise.io.atomic import replacing
from unnoise.models.base import Model
from unnoise.streams.encoding import MissingFunction, decode, encode

VERSION = 1
MAX_BYTES = 1 << 30
_READERS = {
    "model": "a model, for load_model or --model",
    "stream": "a stream's state, for OnlineFilter.load",
    "watch": "the state of unnoise watch, for --state",
}
FileName = str | os.PathLike[str]


def _checksum(content: Any) -> int:
    return zlib.crc32(json.dumps(content, separators=(",", ":"), allow_nan=False).encode())


def write(path: FileName, kind: str, content: Any) -> None:
    """Models may be edited by hand, so only states carry a checksum."""
    head: dict[str, Any] = {"format": "unnoise", "version": VERSION, "kind": kind}
    head |= {} if kind == "model" else {"checksum": _checksum(content)}
    text = json.dumps(head | {"content": content}, indent=1 if kind == "model" else None, allow_nan=False)
    if len(text) > MAX_BYTES:
        raise ValueError(f"{path} would hold {len(text)} bytes; the most is {MAX_BYTES}")
    with replacing(Path(path)) as temporary:
        Path(temporary).write_text(text + "\n", encoding="utf-8")


@contextmanager
def reading(path: FileName, kind: str) -> Iterator[Any]:
    """Give the content of a file. Whatever then goes wrong in rebuilding it is reported as damage to that file."""
    with open(path, "rb") as file:
        start = file.read(4096)
        if os.fstat(file.fileno()).st_size > MAX_BYTES or start.removeprefix(b"\xef\xbb\xbf").lstrip()[:1] != b"{":
            raise ValueError(f"{path} is {'not a file that unnoise saved' if start else 'empty'}")
        data = start + file.read()
    try:
        whole = json.loads(data.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or damaged: it is not whole JSON ({error})") from None
    if whole.get("format") != "unnoise" or type(whole.get("version")) is not int or whole["version"] < 1:
        raise ValueError(f"{path} is not a file that unnoise saved")
    if whole["version"] > VERSION:
        raise ValueError(
            f"{path} is in the newer format {whole['version']}, and this unnoise reads up to {VERSION}; upgrade unnoise"
        )
    if whole.get("kind") != kind:
        raise ValueError(f"{path} holds {_READERS.get(str(whole.get('kind')), 'something else')}, not {_READERS[kind]}")
    try:
        if kind != "model" and whole["checksum"] != _checksum(whole["content"]):
            raise ValueError("its checksum does not match")
        with np.errstate(all="ignore"):
            yield whole["content"]
    except MissingFunction as error:
        raise ValueError(f"{path} needs more to load: {error}") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise ValueError(f"{path} is damaged: {cause[:300]}") from None


def pack_array(array: np.ndarray) -> dict[str, Any]:
    kind = "int64" if array.dtype.kind == "i" else "float64"
    data = np.asarray(array, np.dtype(kind).newbyteorder("<")).tobytes()
    return {"dtype": kind, "shape": list(array.shape), "base64": base64.b64encode(data).decode()}


def unpack_array(packed: dict[str, Any]) -> np.ndarray:
    kind = np.dtype({"int64": "<i8", "float64": "<f8"}[packed["dtype"]])
    values = np.frombuffer(base64.b64decode(packed["base64"], validate=True), kind)
    if values.size != math.prod(map(int, packed["shape"])):
        raise ValueError(f"an array of shape {packed['shape']} holds {values.size} numbers")
    return values.astype(kind.newbyteorder("=")).reshape(packed["shape"])


def checked_model(model: Any) -> Model:
    found = model if isinstance(model, Model) else getattr(model, "model", model)
    if not isinstance(found, Model):
        raise ValueError(f"a {type(model).__name__} is not a model or a fit")
    return found


def save_model(model: Any, path: FileName) -> None:
    """Save a model, a fit's model, or a dict of either by name. A fleet's fit is saved as a dict of its models.

    The functions of a Nonlinear model are not saved: `load_model` must be given them.
    """
    if hasattr(model, "failures"):
        model = {str(name): model.model[name] for name in model}
    if isinstance(model, Mapping):
        write(path, "model", encode({str(name): checked_model(one) for name, one in model.items()}))
    else:
        write(path, "model", encode(checked_model(model)))


def load_model(path: FileName, **functions: Any) -> Any:
    """The model, or the dict of models, that `save_model` wrote. Nothing in the file is run.

    Give a Nonlinear model its functions again: `load_model(path, transition=f, observation=h)`.
    """
    with reading(path, "model") as content:
        found = decode(content, functions)
        if isinstance(found, dict):
            return {name: checked_model(model) for name, model in found.items()}
        return checked_model(found)
