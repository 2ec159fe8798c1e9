"""The estimators. Each file has a function `estimate`, and its name is the estimator's."""
