"""`TableClassifier` and `TableRegressor`: the scikit-learn interface to a table model."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d

from thalweg.nn.checks import as_sample_weights, require_count
from thalweg.support.errors import InputError, require_within_limit
from thalweg.support.files import PathLike
from thalweg.support.fork import delegate_after_fork
from thalweg.support.formatting import format_count
from thalweg.support.types import Array
from thalweg.table_io.column_names import NameIndex
from thalweg.table_io.frames import convert_targets_to_frame, convert_to_frame
from thalweg.table_io.reader import read_columns
from thalweg.table_io.sources import open_table
from thalweg.tables.column_matching import MatchedTable
from thalweg.tables.evaluation.inspection import compute_permutation_importance
from thalweg.tables.limits import MAX_CLASSES, MAX_OUTPUTS_PER_BATCH
from thalweg.tables.model import TableModel
from thalweg.tables.preparation import Dataset, RawDataset, prepare_dataset
from thalweg.tables.preprocessing.column_selection import DropReason
from thalweg.tables.targets import Targets
from thalweg.tables.training.bagging import FitOptions, fit_table_model
from thalweg.tables.training.hyperparameters import ModelSize

_MIN_ROWS = 2
# An empty or constant column carries no information, so dropping it needs no warning.
_SILENT_REASONS = (DropReason.EMPTY, DropReason.CONSTANT)


class _ParsedTargets(NamedTuple):
    cells: pl.DataFrame  # a row for each row of y; a null is a missing target
    encode: Callable[[Array], Targets]  # takes the indices of rows whose target is not missing
    notes: Sequence[str] = ()


def _warn_caller(notes: Iterable[str]) -> None:
    """Issue each of `notes` as a warning, at the line that called the public method."""
    for note in notes:
        warnings.warn(note, stacklevel=3)


class _TableEstimator(BaseEstimator, ABC):
    """A bagged ensemble of networks for a raw table of numbers, text, booleans, dates and missing values.

    size: "compact" gives one small smooth network, which is faster to optimise over.
    time_limit: the number of seconds within which `fit` aims to finish.
    random_state: the seed, or a `RandomState` from which it is drawn.
    device: "cpu", "gpu" or "gpu-tf32".
    executor: trains the members. By default each trains on its own thread.
    keep: the names of columns to use as they are, even if they look like identifiers or have outliers.

    After `fit`, `model_` is the `TableModel`, and `left_out_` maps each dropped column to the reason.
    """

    def __init__(
        self,
        *,
        size: ModelSize = "default",
        time_limit: float | None = None,
        random_state: Any = None,
        device: str = "cpu",
        executor: Executor | None = None,
        keep: str | Sequence[str | int] = (),
    ) -> None:
        self.size, self.time_limit, self.random_state = size, time_limit, random_state
        self.device, self.executor, self.keep = device, executor, keep

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """An executor cannot be copied or pickled, and prediction does not need it."""
        return {**super().__getstate__(), "executor": None}

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self.get_params(deep=False) | {"random_state": copy.deepcopy(self.random_state)})

    @abstractmethod
    def _parse_targets(self, y: Any) -> _ParsedTargets:
        """Return the targets in `y`."""

    @abstractmethod
    def _align_targets(self, targets: Targets) -> Array:
        """Return the values of new `targets` in the fitted model's encoding."""

    def _get_target_metadata(self, y: Any) -> dict[str, Any]:
        """Return what the model file stores about `y` beside the estimator's parameters."""
        return {}

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit to the table `X` and the targets `y`, which are prepared as `thalweg fit` prepares a file.

        Rows whose target is missing or whose `sample_weight` is 0 are dropped. Duplicate rows stay in one
        fold, as do rows with equal `groups`. If the rows are sorted by time, each fold is a contiguous range.
        """
        model, notes = self._fit_model(X, y, sample_weight, groups, self._resolve_seed())
        _warn_caller(notes)
        return self._set_model(model)

    def _list_keep_names(self) -> list[str]:
        return [self.keep] if isinstance(self.keep, str) else list(map(str, self.keep))

    def _prepare_dataset(self, X: Any, y: Any, sample_weight: Any, groups: Any) -> Dataset:
        frame = convert_to_frame(X)
        table = open_table(frame, skip_summary_rows=True)
        targets = self._parse_targets(y)
        names = NameIndex(list(dict.fromkeys([*table.names, *targets.cells.columns])))
        keep = tuple(names.find(name, "X") for name in self._list_keep_names())
        data = read_columns(table, dict.fromkeys(table.names), keep_sentinels=keep)
        for name, values in (("y", targets.cells), ("groups", groups)):
            if values is not None and len(values) != len(frame):
                raise InputError(f"X has {format_count(len(frame), 'row')}, but {name} has {len(values):,}.")
        table.notes.extend(targets.notes)
        if sample_weight is not None:
            sample_weight = as_sample_weights("sample_weight", sample_weight, len(frame))
        rows = data.row_numbers.to_numpy()  # without any summary rows
        raw = RawDataset(
            table=table,
            data=data,
            target_cells=targets.cells[rows],
            encode_targets=lambda mask: targets.encode(rows[mask]),
            min_row_count=_MIN_ROWS,
            keep=keep,
            groups=None if groups is None else convert_targets_to_frame(groups).to_struct()[rows],
            sample_weight=None if sample_weight is None else sample_weight[rows],
        )
        return prepare_dataset(raw)

    @delegate_after_fork
    def _fit_model(
        self, X: Any, y: Any, sample_weight: Any, groups: Any, seed: int
    ) -> tuple[TableModel, list[str]]:
        options = FitOptions(self.size, self.time_limit, seed, self.device, self.executor)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        dataset = self._prepare_dataset(X, y, sample_weight, groups)
        model = fit_table_model(dataset, options)
        dropped = [
            r.format_note(name) for name, r in model.dropped_columns.items() if r not in _SILENT_REASONS
        ]
        parameters = {**model.estimator_parameters, **self._get_target_metadata(y)}
        return replace(model, estimator_parameters=parameters), dataset.notes + dropped

    def _set_model(self, model: TableModel) -> Self:
        self.model_ = model
        self.left_out_ = {name: reason.value for name, reason in model.dropped_columns.items()}
        self.n_features_in_ = len(model.input_names)
        self.__dict__.pop("feature_names_in_", None)
        if model.has_column_names:
            self.feature_names_in_ = np.array(model.input_names, object)
        return self

    @classmethod
    def from_model(cls, model: TableModel) -> Self:
        """Return a fitted estimator that wraps `model`, with the parameters that it was fitted with."""
        names = [
            name
            for name in ("size", "time_limit", "random_state", "keep")
            if name in model.estimator_parameters
        ]
        return cls(**{name: model.estimator_parameters[name] for name in names})._set_model(model)

    def get_table_model(self) -> TableModel:
        """Return `model_`, or raise scikit-learn's NotFittedError."""
        check_is_fitted(self)
        return self.model_

    def _match_inputs(self, X: Any) -> MatchedTable:
        model, frame, has_names = self.get_table_model(), convert_to_frame(X), hasattr(X, "columns")
        is_numbered = frame.columns == list(map(str, range(frame.width)))
        has_labels = has_names and model.has_column_names and set(model.input_names) <= set(frame.columns)
        if is_numbered and not has_labels and frame.width != self.n_features_in_:
            raise InputError(
                f"X has {frame.width} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return MatchedTable(model, open_table(frame, single_batch=False), has_names)

    @delegate_after_fork
    def _compute_outputs(self, X: Any, class_indices: bool = False) -> tuple[Array, list[str]]:
        """Return the outputs for `X`, or with `class_indices` each row's largest, and the reader's notes."""
        matched, model, outputs = self._match_inputs(X), self.model_, []
        total_rows = sum(len(batch.row_numbers) for batch in matched.table.iterate_batches())
        step = MAX_OUTPUTS_PER_BATCH // len(model.classes or model.targets)
        for _, values in matched:
            for start in range(0, len(values) or 1, step):
                block = model.predict_array(values[start : start + step], self.device, total_rows)
                outputs.append(block.argmax(1) if class_indices else block)
        return np.concatenate(outputs), matched.table.notes

    def permutation_importance(self, X: Any, y: Any, n_repeats: int = 5) -> dict[str, float]:
        """Return the increase in the loss on `X` and `y` when each column is shuffled, largest first.

        Pass rows that the model was not fitted on. Each column is shuffled up to `n_repeats` times. The loss
        is the log loss, or the RMSE over the target's standard deviation.
        """
        require_count("n_repeats", n_repeats)
        importance, notes = self._compute_importance(X, y, n_repeats, self._resolve_seed())
        _warn_caller(notes)
        return importance

    @delegate_after_fork
    def _compute_importance(
        self, X: Any, y: Any, repeat_count: int, seed: int
    ) -> tuple[dict[str, float], list[str]]:
        matched, targets = self._match_inputs(X), self._parse_targets(y)
        values = np.concatenate([values for _, values in matched])
        if len(targets.cells) != len(values):
            raise InputError(f"X has {format_count(len(values), 'row')}, but y has {len(targets.cells):,}.")
        rows = np.flatnonzero(np.all([cells.is_not_null().to_numpy() for cells in targets.cells], axis=0))
        actual = self._align_targets(targets.encode(rows))
        importance = compute_permutation_importance(
            self.model_, values[rows], actual, repeat_count, seed, self.device
        )
        return importance, [*matched.table.notes, *targets.notes]

    def save(self, path: PathLike) -> None:
        """Write the model file `path`, which `thalweg.load` and the commands read."""
        self.get_table_model().save(path)


class TableRegressor(RegressorMixin, _TableEstimator):
    __doc__ = _TableEstimator.__doc__

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def _parse_targets(self, y: Any) -> _ParsedTargets:
        table = open_table(convert_targets_to_frame(y), name="y")
        keep = list(filter(None, map(NameIndex(table.names).get, self._list_keep_names())))
        cells = read_columns(table, dict.fromkeys(table.names, "number"), keep_sentinels=keep).frame
        return _ParsedTargets(cells, lambda rows: Targets(table.names, cells.to_numpy()[rows]), table.notes)

    def _get_target_metadata(self, y: Any) -> dict[str, Any]:
        return {"as_column": len(y.shape if hasattr(y, "shape") else np.asarray(y).shape) == 2}

    def _align_targets(self, targets: Targets) -> Array:
        return targets.values

    def _reshape_like_y(self, outputs: Array) -> Array:
        return (
            outputs
            if outputs.shape[1] > 1 or self.model_.estimator_parameters.get("as_column")
            else outputs[:, 0]
        )

    def predict(self, X: Any) -> Array:
        """Return the predictions for the rows of `X`, with as many dimensions as the training `y` had."""
        outputs, notes = self._compute_outputs(X)
        _warn_caller(notes)
        return self._reshape_like_y(outputs)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """Return lower and upper bounds for the rows of `X`.

        They cover the fraction `coverage` of rows that are distributed like the training rows.
        """
        outputs, notes = self._compute_outputs(X)
        _warn_caller(notes)
        lower, upper = self.model_.compute_intervals(outputs, coverage)
        return self._reshape_like_y(lower), self._reshape_like_y(upper)


class TableClassifier(ClassifierMixin, _TableEstimator):
    __doc__ = _TableEstimator.__doc__

    def _parse_targets(self, y: Any) -> _ParsedTargets:
        all_labels = column_or_1d(np.asarray(y), warn=True)
        name = getattr(y, "name", None)
        name = name if isinstance(name, str) and name else "y"
        cells = convert_targets_to_frame(all_labels).to_series().alias(name)

        def encode_labels(rows: Array) -> Targets:
            labels = all_labels[rows]
            if labels.dtype == object:
                labels = labels.astype(bool) if cells.dtype == pl.Boolean else np.array(labels.tolist())
            check_classification_targets(labels)
            classes, indices = np.unique(labels, return_inverse=True)
            require_within_limit(len(classes), MAX_CLASSES, "classes in y")
            return Targets((name,), indices, tuple(classes.tolist()))

        parsed = cells.cast(pl.Float64) if cells.dtype.is_numeric() else cells
        return _ParsedTargets(parsed.to_frame(), encode_labels)

    def _set_model(self, model: TableModel) -> Self:
        self.classes_ = np.array(model.classes)
        return super()._set_model(model)

    def _align_targets(self, targets: Targets) -> Array:
        indices = {label: index for index, label in enumerate(self.classes_.tolist())}
        return np.array([indices.get(label, -1) for label in targets.classes or ()])[targets.values]

    def predict_proba(self, X: Any) -> Array:
        """Return the probabilities for the rows of `X`, with a column for each of `classes_`."""
        probabilities, notes = self._compute_outputs(X)
        _warn_caller(notes)
        return probabilities

    def predict(self, X: Any) -> Array:
        """Return the most probable class for each row of `X`."""
        indices, notes = self._compute_outputs(X, class_indices=True)
        _warn_caller(notes)
        labels: Array = self.classes_[indices]
        return labels
