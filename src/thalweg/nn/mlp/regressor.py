"""`MLPRegressor`."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

from sklearn import neural_network
from sklearn.base import RegressorMixin
from sklearn.utils.metaestimators import available_if

from thalweg.nn import losses
from thalweg.nn.checks import as_finite_array
from thalweg.nn.metrics import compute_r2
from thalweg.nn.mlp.base import BaseMLP, SummedLoss
from thalweg.nn.mlp.schema import REGRESSOR_KIND
from thalweg.nn.objective import Samples, ValidationSet
from thalweg.support.errors import InputError
from thalweg.support.types import Array

_LOSSES = {
    "squared_error": SummedLoss(losses.squared_error, 0.5),
    "absolute_error": SummedLoss(losses.absolute_error),
    "huber": SummedLoss(losses.huber),
    "poisson": SummedLoss(losses.poisson),
}


@dataclass(eq=False, repr=False)
class _LossParameter:
    """Makes `loss` the first positional parameter, as it is in scikit-learn."""

    loss: str | losses.LossFunction = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, BaseMLP, _LossParameter):
    """`sklearn.neural_network.MLPRegressor`, with the same parameters, methods and attributes, and these:

    loss: also "absolute_error", "huber", or any function of the outputs and the targets.
    dropout: the fraction of each hidden layer's activations to drop in training.
    device: "cpu", "gpu" or "gpu-tf32".
    `fit` takes `X_val` and `y_val`; `validation_loss_curve_` holds the loss on them for each epoch.
    """

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    _model_file_kind: ClassVar[str] = REGRESSOR_KIND
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **neural_network.MLPRegressor._parameter_constraints,
        "loss": [str, callable],
    }

    def _get_loss_function(self) -> losses.LossFunction:
        if isinstance(self.loss, str) and self.loss not in _LOSSES:
            raise InputError(f"loss must be a function or one of {', '.join(_LOSSES)}, not {self.loss!r}.")
        return _LOSSES[self.loss] if isinstance(self.loss, str) else self.loss

    def _infer_output_layer(self, y: Any, reset: bool, incremental: bool) -> tuple[int, str]:
        is_poisson = self._get_loss_function() in (_LOSSES["poisson"], losses.poisson)
        return y.shape[1] if y.ndim > 1 else 1, "exp" if is_poisson else "identity"

    def _encode_samples(self, X: Any, y: Any, sample_weight: Array | None) -> Samples:
        y = as_finite_array("y", y).reshape(len(y), -1)
        if self.out_activation_ == "exp":
            losses.poisson.check_targets("y", y, y.shape[1:])
        return Samples(X, y.astype(X.dtype, copy=False), sample_weight)

    def _rescale_loss(self, loss: float) -> float:
        return loss / self.n_outputs_ if isinstance(self.loss, str) and self.loss != "poisson" else loss

    def _score_outputs(self, outputs: Array, validation_set: ValidationSet) -> float:
        return compute_r2(outputs, validation_set.y, validation_set.sample_weight)

    def predict(self, X: Any) -> Array:
        """Return the predictions for the rows of `X`: a vector if there is one output."""
        outputs = self._predict_outputs(X)
        return outputs.ravel() if outputs.shape[1] == 1 else outputs

    @available_if(BaseMLP._check_stochastic_solver)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train for one more epoch on `X` and `y`."""
        return self._fit_atomically((X, y, sample_weight), (None, None, None), incremental=True)
