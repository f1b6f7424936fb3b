"""A linear probe, which shows how much a classifier can learn from the picks alone."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Float, Int

# This is scikit-learn's C, fixed for every set and budget. Its default of 1 suits
# features of unit variance, and would regularise unit-length vectors too strongly.
INVERSE_PENALTY = 10.0


def logistic_regression(inverse_penalty: float, **options: Any) -> Any:
    """Returns scikit-learn's `LogisticRegression`, with this value of C."""
    from sklearn.linear_model import LogisticRegression

    regression = LogisticRegression(**options)
    # scikit-learn 1.10 deprecates C in favour of alpha, which earlier versions lack.
    if "alpha" in regression.get_params():
        return regression.set_params(alpha=1 / inverse_penalty)
    return regression.set_params(C=inverse_penalty)


def fit_probe(
    vectors: Float[np.ndarray, "rows dim"], labels: Int[np.ndarray, " rows"]
) -> Any:
    """Fits a softmax regression, and returns it as a scikit-learn classifier.

    It minimises the summed cross-entropy plus |weights|² / 2C.
    """
    from sklearn.dummy import DummyClassifier
    from threadpoolctl import threadpool_limits

    num_classes = len(np.unique(labels))
    if num_classes == 1:
        return DummyClassifier().fit(vectors, labels)
    # For two classes scikit-learn fits one vector w, where a softmax has w / 2 and
    # -w / 2. Those have half the squared norm, so doubling C keeps the objective.
    inverse_penalty = 2 * INVERSE_PENALTY if num_classes == 2 else INVERSE_PENALTY
    probe = logistic_regression(inverse_penalty, tol=1e-7, max_iter=10_000)
    # With more threads, NumPy's and SciPy's copies of BLAS spin against each other.
    with threadpool_limits(1, user_api="blas"), warnings.catch_warnings():
        # With so few rows per class, scikit-learn suspects a regression problem.
        warnings.filterwarnings("ignore", "The number of unique classes")
        return probe.fit(np.asarray(vectors, np.float64), labels)
