"""The extended and unscented filters and smoothers as textbooks give them, in covariance form."""

import numpy as np


def slopes(f, x, step=1e-6):
    return np.array([(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))]).T


def transform(f, mean, cov, sigma):
    """The mean and covariance of f(x), and its covariance with x. `sigma` is (alpha, beta, kappa), or None."""
    if sigma is None:
        J = slopes(f, mean)
        return f(mean), J @ cov @ J.T, cov @ J.T
    (alpha, beta, kappa), n = sigma, len(mean)
    square = alpha**2 * (n + kappa)
    root = np.linalg.cholesky(square * cov).T
    offsets, weights = np.vstack([np.zeros(n), root, -root]), np.append(1 - n / square, np.full(2 * n, 0.5 / square))
    values = np.array([f(mean + offset) for offset in offsets])
    centre = weights @ values
    weights[0] += 1 - alpha**2 + beta
    return centre, (values - centre).T * weights @ (values - centre), offsets.T * weights @ (values - centre)


def textbook(f, h, model, y, sigma):
    """The filtered and the smoothed (means, covariances), and the log-likelihood."""
    mean, cov, filtered, predicted, loglik = model.initial_mean, model.initial_cov, [], [], 0.0
    for row in y:
        seen = row == row
        expected, S, cross = transform(h, mean, cov, sigma)
        S, error = (S + model.observation_cov)[np.ix_(seen, seen)], (row - expected)[seen]
        gain = cross[:, seen] @ np.linalg.inv(S)
        loglik -= (np.linalg.slogdet(2 * np.pi * S)[1] + error @ np.linalg.solve(S, error)) / 2
        filtered.append((mean + gain @ error, cov - gain @ S @ gain.T))
        mean, cov, cross = transform(f, *filtered[-1], sigma)
        cov = cov + model.process_cov
        predicted.append((mean, cov, cross @ np.linalg.inv(cov)))
    smoothed = [filtered[-1]]
    for (mean, cov), (ahead, spread, gain) in zip(filtered[-2::-1], predicted[-2::-1], strict=True):
        smoothed.append((mean + gain @ (smoothed[-1][0] - ahead), cov + gain @ (smoothed[-1][1] - spread) @ gain.T))
    return list(zip(*filtered, strict=True)), list(zip(*smoothed[::-1], strict=True)), loglik
