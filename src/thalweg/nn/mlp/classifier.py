"""`MLPClassifier`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import ClassifierMixin
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import unique_labels

from thalweg.nn import losses
from thalweg.nn.checks import as_sample_weights
from thalweg.nn.mlp.base import BaseMLP, SummedLoss
from thalweg.nn.mlp.schema import CLASSIFIER_KIND
from thalweg.nn.objective import Samples, ValidationSet
from thalweg.nn.predictor import expand_binary_probabilities
from thalweg.support.errors import InputError
from thalweg.support.types import Array

_PER_LABEL_LOG_LOSS = SummedLoss(losses.binary_cross_entropy)


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, BaseMLP):
    """`sklearn.neural_network.MLPClassifier`, with the same parameters, methods and attributes, and these:

    dropout: the fraction of each hidden layer's activations to drop in training.
    class_weight: a dict from class to weight, or "balanced".
    loss: "log_loss", or any function of the logits and the targets (class indices, or 0 and 1).
    device: "cpu", "gpu" or "gpu-tf32".
    `fit` takes `X_val` and `y_val`; `validation_loss_curve_` holds the loss on them for each epoch.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: Mapping[Any, float] | str | None = None
    loss: str | losses.LossFunction = "log_loss"

    _model_file_kind: ClassVar[str] = CLASSIFIER_KIND
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **neural_network.MLPClassifier._parameter_constraints,
        "class_weight": [dict, str, None],
        "loss": [str, callable],
    }

    def _get_loss_function(self) -> losses.LossFunction:
        if callable(self.loss):
            return self.loss
        if self.loss != "log_loss":
            raise InputError(f"loss must be 'log_loss' or a function, not {self.loss!r}.")
        return losses.cross_entropy if self.out_activation_ == "softmax" else _PER_LABEL_LOG_LOSS

    def _infer_output_layer(self, y: Any, reset: bool, incremental: bool) -> tuple[int, str]:
        labels, is_multilabel = unique_labels(y), y.ndim > 1
        if not incremental and (reset or not hasattr(self, "classes_")):
            self.classes_: Array = labels
        elif not incremental and not np.array_equal(labels, self.classes_):
            raise InputError(
                "warm_start can only be used where `y` has the same classes as in the previous call to fit. "
                f"Previously got {self.classes_}, `y` has {labels}"
            )
        if self.class_weight is not None:
            if is_multilabel or (incremental and self.class_weight == "balanced"):
                raise InputError("class_weight needs one label per row, and must be a dict for partial_fit.")
            self._class_weights = compute_class_weight(self.class_weight, classes=self.classes_, y=y)
        if is_multilabel:
            return y.shape[1], "logistic"
        return (len(self.classes_), "softmax") if len(self.classes_) > 2 else (1, "logistic")

    def _encode_samples(self, X: Any, y: Any, sample_weight: Array | None) -> Samples:
        if y.ndim > 1:
            return Samples(X, (y > 0).view(np.uint8), sample_weight)
        is_known = np.isin(y, self.classes_)
        if not is_known.all():
            unknown = np.unique(y[~is_known])
            raise InputError(f"`y` has classes not in `self.classes_`: {unknown} not in {self.classes_}.")
        class_indices = np.searchsorted(self.classes_, y).astype(np.int32)
        if self.class_weight is not None:
            combined = self._class_weights[class_indices] * (1 if sample_weight is None else sample_weight)
            sample_weight = as_sample_weights("class_weight", combined, len(y))
        return Samples(X, class_indices.reshape(-1, 1), sample_weight)

    def _get_strata(self, y: Array) -> Array | None:
        return y.astype(bool) if self.n_outputs_ == 1 else None

    def _get_output_classes(self) -> tuple[Any, ...] | None:
        is_multilabel = self.out_activation_ != "softmax" and np.size(self.intercepts_[-1]) > 1
        return None if is_multilabel else tuple(np.asarray(self.classes_).tolist())

    def _select_labels(self, probabilities: Array) -> Array:
        """Return a column of class indices, or for a multilabel classifier 0 or 1 for each label."""
        if self.out_activation_ == "softmax":
            return np.argmax(probabilities, axis=1, keepdims=True)  # type: ignore[no-any-return,unused-ignore]
        return (probabilities > 0.5).astype(int)

    def _score_outputs(self, outputs: Array, validation_set: ValidationSet) -> float:
        is_correct = (self._select_labels(outputs) == validation_set.y).all(axis=1)
        return float(np.average(is_correct, weights=validation_set.sample_weight))

    def predict(self, X: Any) -> Array:
        """Return the most probable class for each row of `X`, or 0 or 1 for each label."""
        labels = self._select_labels(self._predict_outputs(X))
        return labels if labels.shape[1] > 1 else self.classes_.take(labels[:, 0], mode="clip")

    def predict_proba(self, X: Any) -> Array:
        """Return the probability of each class or label for each row of `X`."""
        return expand_binary_probabilities(self._predict_outputs(X))

    def predict_log_proba(self, X: Any) -> Array:
        """Return the natural logarithm of `predict_proba(X)`."""
        return np.asarray(np.log(self.predict_proba(X)))

    @available_if(BaseMLP._check_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, classes: Any = None) -> Self:
        """Train for one more epoch on `X` and `y`. The first call must list all `classes`."""
        previous_classes = getattr(self, "classes_", None)
        if classes is None and previous_classes is None:
            raise InputError("classes must be passed on the first call to partial_fit.")
        if previous_classes is None:
            self.classes_ = unique_labels(classes)
        elif classes is not None and not np.array_equal(np.unique(classes), previous_classes):
            raise InputError(
                f"`classes={classes!r}` is not the same as on the last call to partial_fit: "
                f"{previous_classes!r}"
            )
        return self._fit_atomically((X, y, sample_weight), (None, None, None), incremental=True)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags
