"""Finding columns: by the names that the user gives, and by what they hold when the user gives none."""

import difflib
import re
import unicodedata
from collections.abc import Callable, Sequence

_UNIT = re.compile(r"[(\[]([^()\[\]]*)[)\]]\s*$")
_LATITUDE = re.compile(r"(gps |gnss |position )?lat(itude)?( deg(rees)?| dd)?")
_LONGITUDE = re.compile(r"(gps |gnss |position )?(lon|lng|long|longitude)( deg(rees)?| dd)?")


def _folded(name: str) -> str:
    return " ".join(re.split(r"[\s_-]+", unicodedata.normalize("NFKC", name).casefold().strip("\ufeff\u200b"))).strip()


def bare(name: str) -> str:
    """A name in lower case, without its unit, with spaces between its words."""
    return _folded(_UNIT.sub("", name))


def unit_in(name: str) -> str:
    """The unit in a name such as `Time (s)`."""
    found = _UNIT.search(name)
    return found[1] if found and len(found[1]) <= 12 and not re.fullmatch(r"\d+ ?[a-z]*", found[1]) else ""


def listing(names: Sequence[str], most: int = 30) -> str:
    return ", ".join(repr(name[:60]) for name in names[:most]) + (
        f" and {len(names) - most} more" * (len(names) > most)
    )


def name_matches(names: Sequence[str], wanted: str, aliases: Sequence[Sequence[str]] = ()) -> list[int]:
    """The columns of this name: exactly, or else in any letter case and padding, or else without their units."""
    forms: list[tuple[Callable[[str], str], str]] = [(str, wanted), (_folded, _folded(wanted)), (bare, _folded(wanted))]
    forms.append((lambda name: _folded(name).replace(" ", ""), _folded(wanted).replace(" ", "")))
    for form, key in forms:
        for row in (names, *aliases):
            if key and (found := [k for k, name in enumerate(row) if form(name) == key]):
                return found
    return []


def find_column(
    names: Sequence[str], wanted: str, option: str, aliases: Sequence[Sequence[str]] = (), what: str = "column"
) -> int:
    """The index of the one column with this name, or with this number counted from 1."""
    found = name_matches(names, wanted, aliases)
    if len(found) > 1:
        numbers = ", ".join(str(k + 1) for k in found[:10])
        raise ValueError(f"{option} {wanted!r} names the {what}s {numbers}; give the number of one")
    if found:
        return found[0]
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    close = difflib.get_close_matches(wanted, [name for row in (names, *aliases) for name in row], 1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ValueError(f"{option} {wanted!r} is not a {what}{hint}; the {what}s are {listing(names)}")


def position_columns(names: Sequence[str]) -> tuple[int, int] | None:
    """The indices of latitude and longitude, if there is one of each."""
    lat, lon = ([k for k, name in enumerate(names) if kind.fullmatch(bare(name))] for kind in (_LATITUDE, _LONGITUDE))
    return (lat[0], lon[0]) if len(lat) == len(lon) == 1 else None
