"""`method="local"` beside Ipopt, on discretised control problems of 2,000 to 20,000 variables.

    python benchmarks/local.py --ipopt PATH

Both solvers get the same .nl file and starting point, on one thread. Ipopt's time is that of its process, and
Thalweg's that of reading and solving. The exit status is 1 if an objective is worse than Ipopt's.
"""

import argparse
import math
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pyomo.environ as pyo

import thalweg as tw
from thalweg.minlp.io.solution import read_solution
from thalweg.minlp.solve import warm_up

OBJECTIVE_TOLERANCE = 1e-5  # relative


def build_van_der_pol(variable_count):
    """Damp a Van der Pol oscillator with a bounded force; implicit Euler steps."""
    steps = variable_count // 3
    h, m = 12 / steps, pyo.ConcreteModel()
    m.speed, m.position = pyo.Var(range(steps + 1), initialize=0), pyo.Var(range(steps + 1), initialize=0)
    m.force = pyo.Var(range(steps), bounds=(-0.7, 1), initialize=0)
    m.speed[0].fix(0)
    m.position[0].fix(1)
    m.dynamics = pyo.ConstraintList()
    for k in range(steps):
        speed, position = m.speed[k + 1], m.position[k + 1]
        m.dynamics.add(speed == m.speed[k] + h * ((1 - position**2) * speed - position + m.force[k]))
        m.dynamics.add(position == m.position[k] + h * speed)
    m.cost = pyo.Objective(
        expr=h * sum(m.speed[k + 1] ** 2 + m.position[k + 1] ** 2 + m.force[k] ** 2 for k in range(steps))
    )
    return m


def build_batch_reactor(variable_count):
    """Choose the temperature that maximises the intermediate of A -> B -> C; implicit Euler steps."""
    steps = variable_count // 3
    h, m = 1 / steps, pyo.ConcreteModel()
    m.a = pyo.Var(range(steps + 1), bounds=(0, 1), initialize=0.5)
    m.b = pyo.Var(range(steps + 1), bounds=(0, 1), initialize=0.3)
    m.temperature = pyo.Var(range(steps), bounds=(298, 398), initialize=340)
    m.a[0].fix(1)
    m.b[0].fix(0)
    m.dynamics = pyo.ConstraintList()
    for k in range(steps):
        first_rate = 4000 * pyo.exp(-2500 / m.temperature[k]) * m.a[k + 1] ** 2
        second_rate = 620_000 * pyo.exp(-5000 / m.temperature[k]) * m.b[k + 1]
        m.dynamics.add(m.a[k + 1] == m.a[k] - h * first_rate)
        m.dynamics.add(m.b[k + 1] == m.b[k] + h * (first_rate - second_rate))
    m.cost = pyo.Objective(expr=m.b[steps], sense=pyo.maximize)
    return m


def build_steering(variable_count):
    """Steer a particle of constant thrust to a height and speed in minimum time; trapezoidal steps."""
    steps = variable_count // 5
    nodes, m = range(steps + 1), pyo.ConcreteModel()
    m.duration = pyo.Var(bounds=(0, None), initialize=1)
    m.angle = pyo.Var(nodes, bounds=(-math.pi / 2, math.pi / 2), initialize=0)
    m.x, m.y = pyo.Var(nodes, initialize=0), pyo.Var(nodes, initialize=lambda _, k: 5 * k / steps)
    m.vx, m.vy = pyo.Var(nodes, initialize=lambda _, k: 45 * k / steps), pyo.Var(nodes, initialize=0)
    for variable in m.x[0], m.y[0], m.vx[0], m.vy[0], m.y[steps], m.vx[steps], m.vy[steps]:
        variable.fix()
    rates = [
        (m.x, lambda k: m.vx[k]),
        (m.y, lambda k: m.vy[k]),
        (m.vx, lambda k: 100 * pyo.cos(m.angle[k])),
        (m.vy, lambda k: 100 * pyo.sin(m.angle[k])),
    ]
    m.dynamics = pyo.ConstraintList()
    for k in range(steps):
        for state, rate in rates:
            m.dynamics.add(state[k + 1] == state[k] + m.duration / (2 * steps) * (rate(k) + rate(k + 1)))
    m.cost = pyo.Objective(expr=m.duration)
    return m


def build_heated_rod(variable_count):
    """Track a temperature profile with a bounded heat source, under a cubic heat loss and a state limit."""
    side = round(math.sqrt(variable_count / 2))
    cells, steps, m = range(side), range(side), pyo.ConcreteModel()
    m.temperature = pyo.Var(steps, cells, bounds=(None, 0.8), initialize=0)
    m.source = pyo.Var(steps, cells, bounds=(0, 4), initialize=1)

    def get_temperature(step, cell):
        return m.temperature[step, cell] if step >= 0 and 0 <= cell < side else 0

    def build_balance(m, step, cell):
        value = m.temperature[step, cell]
        curvature = get_temperature(step, cell - 1) - 2 * value + get_temperature(step, cell + 1)
        rate = 0.05 * side**2 * curvature - value**3 + m.source[step, cell]
        return value == get_temperature(step - 1, cell) + rate / side

    m.dynamics = pyo.Constraint(steps, cells, rule=build_balance)
    errors = (
        (m.temperature[step, cell] - math.sin(math.pi * cell / side)) ** 2 + 0.01 * m.source[step, cell] ** 2
        for step in steps
        for cell in cells
    )
    m.cost = pyo.Objective(expr=sum(errors) / side)
    return m


PROBLEMS = {
    "van_der_pol": build_van_der_pol,
    "batch_reactor": build_batch_reactor,
    "steering": build_steering,
    "heated_rod": build_heated_rod,
}


def get_cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def run_ipopt(executable, path, clock):
    """Return Ipopt's seconds and objective on the file `path`."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    start = clock()
    subprocess.run([executable, path, "-AMPL"], check=True, capture_output=True, env=environment)
    seconds = clock() - start
    point = read_solution(path.with_suffix(".sol")).point
    return seconds, tw.read_nl(path).build_instance().evaluate_objective(point)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ipopt", default="ipopt", help="the executable, from conda-forge's package ipopt")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 6000, 20_000])
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    parser.add_argument("--cpu-time", action="store_true", help="measure CPU time instead of wall time")
    args = parser.parse_args()
    clock = get_cpu_seconds if args.cpu_time else time.perf_counter
    warm_up()
    ratios, has_worse_objective = [], False
    print(f"{'problem':14} {'variables':>9} {'Ipopt s':>8} {'Thalweg s':>9} {'ratio':>6}  status, objectives")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "control.nl"
        for name in args.problems:
            for size in args.sizes:
                PROBLEMS[name](size).write(str(path))
                ipopt_seconds, ipopt_objective = run_ipopt(args.ipopt, path, clock)
                start = clock()
                result = tw.read_nl(path).solve(method="local", time_limit=120)
                seconds = clock() - start
                ratios.append(seconds / ipopt_seconds)
                sign = -1 if result.instance.maximize else 1
                has_worse_objective |= result.objective is None or (
                    sign * (result.objective - ipopt_objective) > OBJECTIVE_TOLERANCE * abs(ipopt_objective)
                )
                print(
                    f"{name:14} {result.instance.column_count:9,} {ipopt_seconds:8.2f} {seconds:9.2f} "
                    f"{ratios[-1]:6.2f}  {result.status} {result.objective}, Ipopt {ipopt_objective}",
                    flush=True,
                )
    print(f"Time ratio: geometric mean {statistics.geometric_mean(ratios):.2f}, maximum {max(ratios):.2f}")
    return int(has_worse_objective)


if __name__ == "__main__":
    sys.exit(main())
