"""The estimator as one call, in the manner of `sklearn.decomposition.fastica`."""

from typing import Any

from numpy.typing import ArrayLike

from streamica.estimator.transformer import FastICA


def fastica(
    X: ArrayLike,
    n_components: int | None = None,
    *,
    return_X_mean: bool = False,
    compute_sources: bool = True,
    return_n_iter: bool = False,
    **options: Any,
) -> list[Any]:
    """Fit a `FastICA`, with the interface of scikit-learn's function.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The mixed signals.
    n_components : int, optional
        By default the rank of X.
    return_X_mean, return_n_iter : bool, default=False
        Also return the mean of X, and the number of iterations.
    compute_sources : bool, default=True
        If False, the sources are None.
    **options
        Passed to `FastICA`.

    Returns
    -------
    list
        The whitening matrix K or None, the matrix W for which ``W @ K`` unmixes, and the sources;
        then the mean and the number of iterations, if requested.
    """
    ica = FastICA(n_components, **options).set_output(transform="default").fit(X)
    sources = ica.transform(X) if compute_sources else None
    whitening, mean = (ica.whitening_, ica.mean_) if ica.whiten else (None, None)
    outputs = [whitening, ica._unmixing, sources]
    if return_X_mean:
        outputs.append(mean)
    if return_n_iter:
        outputs.append(ica.n_iter_)
    return outputs
