"""Networks with several inputs, and the check of an embedding's indices."""

import numpy as np
import onnxruntime
import pytest
from scipy import sparse

import thalweg as tw
from thalweg import graph, nn
from thalweg.tables.export.models import export_onnx

rng = np.random.default_rng(0)
INPUTS = {
    "table": rng.normal(size=(41, 3)),
    "machine id": rng.integers(0, 5, 41),
    "image": rng.integers(0, 3, (41, 2, 2), np.uint8),
}
Y = INPUTS["table"][:, 0] + INPUTS["machine id"]


def combine_inputs(x):
    parts = [x["table"], nn.Embedding(5, 2)(x["machine id"]), nn.Flatten()(x["image"])]
    return tw.concatenate(parts, axis=1)


NET = nn.Sequential(combine_inputs, nn.Dense(1))


@pytest.fixture(scope="module")
def model():
    return nn.train(NET, INPUTS, Y, epochs=3, batch_size=10, validation=0.2, seed=0)


def compute_expected(model, inputs):
    vectors, W, b = model.weights
    parts = [inputs["table"], vectors[inputs["machine id"]], inputs["image"].reshape(-1, 4)]
    return np.hstack(parts) @ W + b


def test_training_matches_one_concatenated_input(model):
    flat = np.column_stack([array.reshape(41, -1) for array in INPUTS.values()])

    def split_columns(x):
        return {"table": x[:, :3], "machine id": x[:, 3], "image": x[:, 4:]}

    options = {"epochs": 3, "batch_size": 10, "validation": 0.2, "seed": 0, "device": "numpy"}
    expected = nn.train(nn.Sequential(split_columns, NET), flat, Y, **options)
    np.testing.assert_allclose(model.history.validation_loss, expected.history.validation_loss)
    np.testing.assert_allclose(model.predict_array(flat, "numpy"), expected.predict(flat, "numpy"))


def test_predicting_saving_exporting_and_embedding(model, tmp_path):
    expected = compute_expected(model, INPUTS)
    model.save(tmp_path / "model")
    loaded = tw.load(tmp_path / "model")
    for candidate in model, loaded:
        np.testing.assert_allclose(candidate.predict(dict(reversed(INPUTS.items()))), expected)
        with pytest.raises(ValueError, match=r"X, row 0: Embedding\(count=5, width=2\) expects integers"):
            candidate.predict(INPUTS | {"machine id": np.full(41, 5)}, "numpy")

    assert export_onnx(loaded, tmp_path / "model.onnx")["inputs"] == list(INPUTS)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(
        session.run(None, {k: v.astype(float) for k, v in INPUTS.items()})[0], expected
    )

    np.testing.assert_allclose(graph.evaluate_graph([tw.embed(loaded, INPUTS)])[0], expected[:, 0])
    problem = tw.Problem()
    row = {name: array[7] for name, array in INPUTS.items()}
    problem.minimize(tw.embed(loaded, row | {"table": problem.continuous("x", lower=-1, upper=1, shape=3)}))
    best_inputs = INPUTS | {"table": np.tile(-np.sign(model.weights[1][:3, 0]), (41, 1))}
    assert problem.solve().objective == pytest.approx(compute_expected(model, best_inputs)[7, 0])
    with pytest.raises(ValueError, match="takes inputs of the shapes"):
        tw.embed(loaded, row | {"table": [1, 2]})
    for index, message in (7, "but got 7"), (problem.integer("id", lower=0, upper=4), "not variables"):
        with pytest.raises(ValueError, match=message):
            tw.embed(loaded, row | {"machine id": index})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X": INPUTS | {"table": INPUTS["table"][1:]}}, "same number of rows"),
        ({"X": INPUTS | {"table": INPUTS["table"] * np.nan}}, r"X\['table'\] contains nan"),
        ({"X": INPUTS | {"table": sparse.csr_array(INPUTS["table"])}}, r"X\['table'\] is sparse"),
        ({"X": {}}, "one or more names"),
        ({"X": {"table": INPUTS["table"]}}, r"combine_inputs .* 'machine id', but X has only \['table'\]"),
        ({"X": tuple(INPUTS.values())}, "Pass several inputs as a dict"),
        ({"X": [INPUTS["table"]] * 2}, "Pass several inputs as a dict"),
        ({"net": nn.Dense(1)}, r"Dense\(.* expects one array, but got a dict"),
        ({"net": nn.Sequential(nn.ReLU(), nn.Dense(1))}, r"ReLU\(\) expects one array, but got a dict"),
        ({"validation": ({"table": INPUTS["table"]}, Y)}, "validation has the shapes"),
        ({"X": INPUTS | {"machine id": np.arange(41)}}, "X, row 5: .* from 0 to 4, but got 5"),
        ({"X": INPUTS | {"machine id": np.full(41, -1)}}, "X, row 0: .* but got -1"),
        ({"validation": (INPUTS | {"machine id": np.full(41, 0.5)}, Y)}, "validation's X, row 0: .* got 0.5"),
    ],
)
def test_invalid_inputs_name_the_cause(overrides, message):
    with pytest.raises(ValueError, match=message):
        nn.train(**{"net": NET, "X": INPUTS, "y": Y, "epochs": 1, "device": "numpy"} | overrides)


def test_predict_names_the_expected_inputs(model):
    with pytest.raises(
        ValueError, match=r"shape \(rows, 3\), .* expects \{'table': \(rows, 3\), 'machine id'"
    ):
        model.predict(INPUTS["table"])


def test_indexing_an_array_by_name_suggests_a_dict():
    with pytest.raises(ValueError, match=r"no entry named 'table'.* dict"):
        nn.train(nn.Sequential(lambda x: x["table"], nn.Dense(1)), np.ones((4, 2)), np.ones(4))
