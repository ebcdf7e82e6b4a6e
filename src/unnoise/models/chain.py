"""How modes follow one another: checking the probabilities, learning them, and spreading them over gaps in time."""

from typing import Any

import numpy as np

from unnoise.models.matrices import split_free, with_free
from unnoise.models.parameters import Free, Unknown


def checked_probabilities(value: Any, name: str, *shapes: tuple[int, ...]) -> np.ndarray:
    """Probabilities that add up to 1 along each row, as a read-only array; of objects where some are free."""
    numbers, free = split_free(value, name)
    if numbers.shape not in shapes:
        raise ValueError(
            f"{name} has shape {numbers.shape}; with {shapes[0][0]} modes it must be {' or '.join(map(str, shapes))}"
        )
    if (bad := np.argwhere(~((numbers >= 0) & (numbers <= 1)))).size:
        raise ValueError(f"{name}{bad[0].tolist()} is {numbers[tuple(bad[0])]}; give a probability from 0 to 1")
    for row in np.ndindex(numbers.shape[:-1]):
        summed, open_places = numbers[row].sum(), [place for place in free if place[:-1] == row]
        if summed > 1 + 1e-6 or (summed < 1 - 1e-6 and not open_places):
            label = f"row {row[0]} of {name} (the chances of going from mode {row[0]} to each)" if row else name
            raise ValueError(f"{label} adds up to {summed:.6g}; it must add up to 1")
        if len(open_places) == 1:
            numbers[open_places[0]] = max(1 - summed, 0.0)
            del free[open_places[0]]
        elif not open_places:
            numbers[row] /= summed if abs(summed - 1) > 1e-15 else 1.0
    return with_free(numbers, free)


def free_places(probabilities: np.ndarray) -> list[list[tuple[int, ...]]]:
    """For each row that has any, its free entries. The last (staying put, or mode 0) takes what the others leave."""
    rows: dict[tuple[int, ...], list[tuple[int, ...]]] = {}
    for place, entry in np.ndenumerate(probabilities):
        if isinstance(entry, Free):
            rows.setdefault(place[:-1], []).append(place)
    return [sorted(places, key=lambda place: place[-1] == (*row, 0)[0]) for row, places in rows.items()]


def chain_unknowns(probabilities: np.ndarray, name: str) -> list[Unknown]:
    """Each is the share that an entry takes of what is still left in its row."""
    return [
        Unknown(f"{name}{list(place)}", "fraction", probabilities[place].start or 0.05 / (len(places) - 1))
        for places in free_places(probabilities)
        for place in places[:-1]
    ]


def filled(probabilities: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """With numbers in the free places. Leading axes of `shares` become those of the result."""
    known, remaining = split_free(probabilities, "mode_transition")[0], iter(np.moveaxis(shares, -1, 0))
    numbers = np.tile(known, shares.shape[:-1] + (1,) * known.ndim)
    for places in free_places(probabilities):
        left = max(1 - known[places[0][:-1]].sum(), 0.0)
        for place in places:
            entry: Any = (..., *place)
            numbers[entry] = taken = left * (1.0 if place == places[-1] else next(remaining))
            left = left - taken
    return numbers


def long_run(transition: np.ndarray) -> np.ndarray:
    """The share of time that the chain spends in each mode, from an even start. It may be a stack of chains."""
    power = 0.5 * (transition + np.eye(transition.shape[-1]))
    for _ in range(4):  # few enough squarings at a time that rounding does not build up
        power = np.linalg.matrix_power(power, 1 << 12)
        power /= power.sum(axis=-1, keepdims=True)
        if np.ptp(power, axis=-2).max() < 1e-15:
            break
    return np.asarray(power.mean(axis=-2))


def over_gaps(transition: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The transition over each number of steps: a power for the whole ones, and a share of one more for the rest."""
    whole = np.floor(steps + 1e-9).astype(np.int64)
    part = np.clip(steps - whole, 0.0, 1.0)[:, None, None]
    result, power = (1 - part) * np.eye(len(transition)) + part * transition, transition
    while whole.any():
        result[whole % 2 == 1] @= power
        whole, power = whole // 2, power @ power
    return np.asarray(result)
