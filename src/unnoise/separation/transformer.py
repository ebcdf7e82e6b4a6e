"""`separate` as a scikit-learn transformer. It needs the extra: pip install "unnoise[sklearn]"."""

from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from unnoise.separation.blind import separate


class NoisyICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    """A stand-in for FastICA that models sensor noise and takes NaN. See `unnoise.separate` for the settings.

    After `fit` it has `components_` (the linear demixer), `mixing_`, `mean_`, `noise_cov_` and `error_var_`.
    """

    def __init__(
        self,
        n_components: int | None = None,
        *,
        method: Literal["noisy", "ica"] = "noisy",
        output: Literal["posterior", "linear"] = "posterior",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.method = method
        self.output = output
        self.random_state = random_state

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        X = validate_data(self, X, ensure_all_finite="allow-nan", ensure_min_samples=3, ensure_min_features=2)
        found = separate(X, self.n_components, method=self.method, output=self.output, rng=self.random_state)
        self.components_, self.mixing_, self.mean_ = found.demixing, found.mixing, found.mean
        self.noise_cov_, self.error_var_ = found.noise_cov, found.error_var
        self._demixer, self._n_features_out = found.demixer, found.n_sources
        return found.sources

    def fit(self, X: Any, y: Any = None) -> "NoisyICA":
        self.fit_transform(X)
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        table = validate_data(self, X, reset=False, dtype=np.float64, ensure_all_finite="allow-nan")
        return self._demixer(table, lambda: None)[0]

    def inverse_transform(self, X: Any) -> np.ndarray:
        """The channels that these sources would give without noise."""
        check_is_fitted(self)
        return np.asarray(check_array(X, ensure_all_finite="allow-nan") @ self.mixing_.T + self.mean_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
