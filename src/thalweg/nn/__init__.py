"""Neural networks: layers, losses, optimisers and training."""

from thalweg.nn.batch_norm import BatchNorm
from thalweg.nn.convolution import AveragePool, Conv1D, Conv2D, GlobalAveragePool, GlobalMaxPool, MaxPool
from thalweg.nn.embedding import Embedding
from thalweg.nn.initializers import Normal, glorot_uniform, he_normal, ones, zeros
from thalweg.nn.layers import (
    GELU,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LayerNorm,
    LeakyReLU,
    ReLU,
    Sequential,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Tanh,
)
from thalweg.nn.losses import (
    Huber,
    absolute_error,
    binary_cross_entropy,
    cross_entropy,
    huber,
    poisson,
    squared_error,
)
from thalweg.nn.model import History, Model
from thalweg.nn.optimizers import SGD, Adadelta, Adagrad, Adam, AdamW, Momentum, Nesterov, Optimizer, RMSProp
from thalweg.nn.recurrent import GRU, LSTM, RNN
from thalweg.nn.schedules import Cosine, Exponential, InverseScaling, StepDecay
from thalweg.nn.scope import Scope
from thalweg.nn.step import DivergenceError
from thalweg.nn.training import train
from thalweg.nn.training_state import Training

__all__ = [
    "GELU",
    "GRU",
    "LSTM",
    "RNN",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "AveragePool",
    "BatchNorm",
    "Conv1D",
    "Conv2D",
    "Cosine",
    "Dense",
    "DivergenceError",
    "Dropout",
    "Embedding",
    "Exponential",
    "Flatten",
    "GlobalAveragePool",
    "GlobalMaxPool",
    "History",
    "Huber",
    "InverseScaling",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "MaxPool",
    "Model",
    "Momentum",
    "Nesterov",
    "Normal",
    "Optimizer",
    "RMSProp",
    "ReLU",
    "Scope",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softplus",
    "StepDecay",
    "Tanh",
    "Training",
    "absolute_error",
    "binary_cross_entropy",
    "cross_entropy",
    "glorot_uniform",
    "he_normal",
    "huber",
    "ones",
    "poisson",
    "squared_error",
    "train",
    "zeros",
]
