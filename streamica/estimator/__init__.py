"""The scikit-learn interface to `streamica.ica`. Arrays here are (n_samples, n_features)."""

from streamica.estimator.function import fastica
from streamica.estimator.transformer import FastICA

__all__ = ["FastICA", "fastica"]
