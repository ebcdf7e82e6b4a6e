"""Numbers and lengths of time as people say them."""

from unnoise.timeline import MONTH

_DURATIONS = {"year": 12 * MONTH, "month": MONTH, "day": 86400.0, "hour": 3600.0, "minute": 60.0}


def amount(value: float, unit: str = "") -> str:
    return f"{float(f'{value:.3g}'):g} {unit}".strip()


def duration(length: float, unit: str) -> str:
    """A length of time; one in seconds is put in the largest unit that suits it."""
    for name, seconds in _DURATIONS.items() if unit == "s" else ():
        if length >= 0.995 * seconds:
            return amount(length / seconds, name + "s" * (amount(length / seconds) != "1"))
    plural = {"row": "rows", "day": "days", "year": "years"}.get(unit, unit)
    return amount(length, plural) if amount(length) != "1" else amount(1, unit)
