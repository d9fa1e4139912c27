"""scikit-learn's estimators and boosted trees as references. No library is imported to recognize them."""

from typing import Any

_LIBRARIES = {"xgboost": "XGBoost", "lightgbm": "LightGBM", "sklearn": "scikit-learn"}


def library_of(estimator: Any) -> str:
    """Its name for the user; empty for an object of any other library."""
    packages = (kind.__module__.partition(".")[0] for kind in type(estimator).__mro__)
    return next((_LIBRARIES[package] for package in packages if package in _LIBRARIES), "")


def is_booster(given: Any) -> bool:
    return bool(library_of(given)) and any(kind.__name__ == "Booster" for kind in type(given).__mro__)


def is_estimator(given: Any) -> bool:
    follows_the_rules = hasattr(type(given), "fit") and hasattr(type(given), "get_params")
    return follows_the_rules or is_booster(given)
