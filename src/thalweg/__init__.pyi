# The public names. Type checkers read this stub, and so does `__init__.py` to import each name on first use.
# isort: skip_file

from thalweg import graph as graph, nn as nn
from thalweg.graph import (
    Expr as Expr,
    grad as grad,
    value_and_grad as value_and_grad,
    jacobian as jacobian,
    hessian as hessian,
    draw as draw,
    stop_gradient as stop_gradient,
    absolute as absolute,
    acos as acos,
    asin as asin,
    atan as atan,
    ceil as ceil,
    clip as clip,
    cos as cos,
    cosh as cosh,
    erfc as erfc,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    log as log,
    log10 as log10,
    log1p as log1p,
    maximum as maximum,
    minimum as minimum,
    piecewise_linear as piecewise_linear,
    power as power,
    sign as sign,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    tan as tan,
    tanh as tanh,
    where as where,
    gelu as gelu,
    leaky_relu as leaky_relu,
    relu as relu,
    sigmoid as sigmoid,
    silu as silu,
    softmax as softmax,
    softplus as softplus,
    logsumexp as logsumexp,
    matmul as matmul,
    convolve as convolve,
    max_pool as max_pool,
    average_pool as average_pool,
    scan as scan,
    max as max,
    mean as mean,
    min as min,
    std as std,
    sum as sum,
    var as var,
    broadcast_to as broadcast_to,
    concatenate as concatenate,
    expand_dims as expand_dims,
    reshape as reshape,
    stack as stack,
    take as take,
    transpose as transpose,
)
from thalweg.engines.jit import jit as jit
from thalweg.nn.mlp import MLPClassifier as MLPClassifier, MLPRegressor as MLPRegressor
from thalweg.tables.estimators import TableClassifier as TableClassifier, TableRegressor as TableRegressor
from thalweg.serialization.loading import load as load
from thalweg.minlp.problem import Problem as Problem, read_nl as read_nl, read_problem as read_problem
from thalweg.minlp.core.result import Result as Result, Status as Status
from thalweg.surrogate.embed import embed as embed
from thalweg.surrogate.recommendation import optimize as optimize
from thalweg.surrogate.result import OptimizationResult as OptimizationResult
from thalweg.surrogate.pareto import ParetoFront as ParetoFront, compute_pareto_front as compute_pareto_front
from thalweg.surrogate.suggest import (
    ExperimentPlan as ExperimentPlan,
    suggest_experiments as suggest_experiments,
)
from thalweg.support.errors import InputError as InputError, ThalwegError as ThalwegError

__version__: str
