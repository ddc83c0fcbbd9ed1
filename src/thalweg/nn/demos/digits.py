"""The 8 x 8 handwritten digits that come with scikit-learn (Alpaydin and Kaynak, UCI)."""

from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from thalweg import graph, nn
from thalweg.support.figures import COLORS, open_figure_file
from thalweg.support.types import Array

_GRID_COLUMNS, _MAX_PLOTTED_ERRORS = 6, 18


def build_mlp(width: int) -> nn.Sequential:
    """Return a classifier with two hidden layers of `width` units."""
    hidden_layers = [nn.Sequential(nn.Dense(width), nn.ReLU(), nn.Dropout(0.2)) for _ in range(2)]
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), *hidden_layers, nn.Dense(10))


def build_convolutional_net(kernel_size: int, padding: str) -> nn.Sequential:
    """Return a classifier with two convolutions of `kernel_size` and `padding`, then a hidden layer."""
    blocks = [
        nn.Sequential(nn.Conv2D(filters, kernel_size, padding=padding), nn.ReLU(), nn.MaxPool(2))
        for filters in (16, 32)
    ]
    return nn.Sequential(*blocks, nn.Flatten(), nn.Dropout(0.2), nn.Dense(128), nn.ReLU(), nn.Dense(10))


def train_digit_classifier(
    net: nn.Layer, images: Array, labels: Array, epochs: int, max_intensity: float, rate: float = 3e-3
) -> nn.Model:
    """Train `net` for `epochs` on `images` of shape (rows, height, width), from 0 to `max_intensity`.

    `rate` is the peak learning rate.
    """
    return nn.train(
        nn.Sequential(lambda pixels: pixels[..., None] * (1 / max_intensity), net),
        images,
        labels,
        loss=nn.cross_entropy,
        optimizer=nn.AdamW(nn.Cosine(rate, warmup=0.05)),
        epochs=epochs,
        seed=0,
        dtype=np.float32,
    )


def run(output_directory: Path) -> dict[str, Any]:
    """Return the test accuracy of three classifiers, and plot the last one's errors in `output_directory`."""
    digits = load_digits()
    images, test_images, labels, test_labels = train_test_split(
        digits.images, digits.target, test_size=0.25, random_state=0, stratify=digits.target
    )
    perceptron, mlp, model = (
        train_digit_classifier(net, images, labels, epochs, max_intensity=16, rate=rate)
        for net, epochs, rate in (
            (nn.Sequential(nn.Flatten(), nn.Dense(10)), 100, 0.03),
            (build_mlp(128), 100, 3e-3),
            (build_convolutional_net(3, "same"), 40, 0.01),
        )
    )
    (probabilities,) = graph.evaluate_graph([graph.softmax(model.predict(test_images))])
    error_indices = np.flatnonzero(probabilities.argmax(1) != test_labels)
    accuracy = 1 - len(error_indices) / len(test_labels)
    plotted_indices = error_indices[:_MAX_PLOTTED_ERRORS]
    grid_rows = max(-(-len(plotted_indices) // _GRID_COLUMNS), 1)
    with open_figure_file(
        output_directory / "mistakes.png", 1.6 * _GRID_COLUMNS, 0.5 + 1.9 * grid_rows
    ) as figure:
        figure.suptitle(
            f"Convolutional network: {len(error_indices)} errors in {len(test_labels)} held-out digits"
        )
        for subplot_number, index in enumerate(plotted_indices, 1):
            axes = figure.add_subplot(grid_rows, _GRID_COLUMNS, subplot_number)
            axes.imshow(test_images[index], cmap="Greys")
            prediction = f"predicted {probabilities[index].argmax()} ({probabilities[index].max():.0%})"
            axes.set_title(f"{test_labels[index]}, {prediction}", color=COLORS[3], fontsize=9)
            axes.axis("off")
    return {
        "perceptron_accuracy": float(np.mean(perceptron.predict(test_images).argmax(1) == test_labels)),
        "mlp_accuracy": float(np.mean(mlp.predict(test_images).argmax(1) == test_labels)),
        "convolutional_accuracy": accuracy,
        "held_out_accuracy": accuracy,  # that of the plotted model
        "mistakes": len(error_indices),
        "figure": output_directory / "mistakes.png",
    }
