"""The model file's schema for the MLP estimators, which docs/formats.md describes.

The strings in this module are the file format. The keys are scikit-learn's names.
"""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

from thalweg.nn.mlp.stochastic import OptimizerState

CLASSIFIER_KIND, REGRESSOR_KIND = "MLPClassifier", "MLPRegressor"

_COMMON_PARAMETERS = (
    "activation", "alpha", "batch_size", "beta_1", "beta_2", "device", "dropout", "early_stopping",
    "epsilon", "hidden_layer_sizes", "learning_rate", "learning_rate_init", "loss", "max_fun", "max_iter",
    "momentum", "n_iter_no_change", "nesterovs_momentum", "power_t", "random_state", "shuffle", "solver",
    "tol", "validation_fraction", "verbose", "warm_start",
)  # fmt: skip
_PARAMETERS = {CLASSIFIER_KIND: (*_COMMON_PARAMETERS, "class_weight"), REGRESSOR_KIND: _COMMON_PARAMETERS}
# Each is written if the estimator has it, which depends on its kind, its solver and its inputs.
_FITTED_ATTRIBUTES = (
    "feature_names_in_", "n_features_in_", "classes_", "n_outputs_", "out_activation_", "coefs_",
    "intercepts_", "n_layers_", "n_iter_", "t_", "loss_curve_", "loss_", "_no_improvement_count",
    "best_loss_", "validation_scores_", "best_validation_score_", "validation_loss_curve_",
)  # fmt: skip


def serialize_estimator(estimator: Any, kind: str) -> dict[str, Any]:
    """Return the content of a model file of `kind` for the fitted `estimator`."""
    parameters = {name: getattr(estimator, name) for name in _PARAMETERS[kind]}
    # Functions and random generators cannot be stored. Prediction uses neither.
    if callable(parameters["loss"]):
        parameters["loss"] = "a function that was not saved"
    if not isinstance(parameters["random_state"], Integral):
        parameters["random_state"] = None
    fitted = {name: getattr(estimator, name) for name in _FITTED_ATTRIBUTES if hasattr(estimator, name)}
    content = {"parameters": parameters, "fitted": fitted}
    if state := getattr(estimator, "_optimizer", None):
        content["optimizer"] = {
            "solver": state.solver,
            "learning_rate": state.learning_rate,
            "arrays": state.arrays,
        }
    return content


def deserialize_estimator(estimator_class: Any, content: Mapping[str, Any]) -> Any:
    """Return the instance of `estimator_class` that the model file's `content` describes."""
    estimator = estimator_class(**content["parameters"])
    vars(estimator).update(content["fitted"])
    if entry := content.get("optimizer"):
        estimator._optimizer = OptimizerState(entry["solver"], entry["learning_rate"], entry["arrays"])
    return estimator
