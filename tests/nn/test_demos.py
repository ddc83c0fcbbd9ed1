import json

import pytest
from matplotlib.image import imread

from thalweg.cli.main import main


@pytest.mark.parametrize(
    ("name", "accuracy_key"), [("spiral", "hidden_layer_accuracy"), ("digits", "held_out_accuracy")]
)
def test_demo_learns_and_draws(name, accuracy_key, tmp_path, capsys):
    assert main(["demo", name, "-o", str(tmp_path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result[accuracy_key] > 0.97
    assert result.get("perceptron_accuracy", 0) < result[accuracy_key]
    assert imread(result["figure"]).std() > 0.05
