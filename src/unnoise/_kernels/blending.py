"""Two passes that look only backwards: doubting wild readings, and combining rival predictions."""

import numpy as np

from .jit import lean_kernel

_MIN_MEMORY, _MAX_MEMORY = 50.0, 250.0  # rivals are judged on about the last quarter of the readings, within these
_SHARPNESS = 4.0  # the power of the ratio of squared errors
_REACH = 0.25  # how far beyond the range of the readings so far a prediction may lie, as a share of that range
_WILD, _SETTLING = 5.0, 16
SEEN, LOW, HIGH, MEAN, LAST, LEVEL, TOTALS = range(7)


@lean_kernel
def screen(y: np.ndarray) -> None:
    """Blank each reading that lies far outside the range of all before it, unless the one before it did too."""
    low, high, seen, doubted = np.inf, -np.inf, 0, False
    for t in range(len(y)):
        if y[t] != y[t]:
            continue
        far = seen >= _SETTLING and high > low and max(low - y[t], y[t] - high) > _WILD * (high - low)
        doubted = far and not doubted
        if doubted:
            y[t] = np.nan
        else:
            low, high, seen = min(low, y[t]), max(high, y[t]), seen + 1


@lean_kernel
def blend(y: np.ndarray, rivals: np.ndarray, errors: np.ndarray, totals: np.ndarray, out: np.ndarray) -> None:
    """Write each row's prediction to `out`, from the rows before it. Each rival counts as it has lately done.

    `rivals` is (rows, rivals), with NaN for no prediction. Its last two columns are filled here, with the last reading
    and the mean so far. `errors` (rivals, 2) and `totals` start at zero and carry over from call to call.
    """
    count = rivals.shape[1]
    for t in range(len(y)):
        out[t], seen = np.nan, totals[SEEN]
        if seen > 0:
            rivals[t, count - 2], rivals[t, count - 1] = totals[LAST], totals[MEAN]
            margin, level = _REACH * (totals[HIGH] - totals[LOW]), totals[LEVEL] + 1e-300
            weighted, whole = 0.0, 0.0
            for k in range(count):
                if rivals[t, k] == rivals[t, k]:
                    rivals[t, k] = min(max(rivals[t, k], totals[LOW] - margin), totals[HIGH] + margin)
                    ratio = (errors[k, 0] + 3.0 * level) / (errors[k, 1] + 1.5 * level)  # a newcomer starts at 2
                    weight = min(max(ratio, 1e-30), 1e30) ** -min(_SHARPNESS, 1.0 + seen / 4)
                    weighted, whole = weighted + weight * (rivals[t, k] - totals[LAST]), whole + weight
            out[t] = totals[LAST] + weighted / whole
        if y[t] != y[t]:
            continue
        if seen > 0:
            error, memory = (y[t] - out[t]) ** 2, 1.0 - 1.0 / min(max(seen / 4, _MIN_MEMORY), _MAX_MEMORY)
            totals[LEVEL] += (error - totals[LEVEL]) * max(1.0 / seen, 1.0 - memory)
            for k in range(count):
                if rivals[t, k] == rivals[t, k]:
                    errors[k, 0] = memory * errors[k, 0] + (y[t] - rivals[t, k]) ** 2
                    errors[k, 1] = memory * errors[k, 1] + error
        totals[LOW], totals[HIGH] = (min(totals[LOW], y[t]), max(totals[HIGH], y[t])) if seen else (y[t], y[t])
        totals[SEEN], totals[LAST] = seen + 1, y[t]
        totals[MEAN] += (y[t] - totals[MEAN]) / (seen + 1)
