"""Problem input: building, writing and reading a problem, and the AMPL and Pyomo interfaces."""

import shutil
from functools import partial

from timing import PathBenchmark, make_command_call, make_process_call, make_script_call

import thalweg as tw
from thalweg.minlp.presolve.lowering import lower_instance

TERM_COUNTS = (1000, 10_000, 100_000)
TIME_LIMIT_SECONDS = 3
TERMS_PER_ROW = 10


def generate_coefficients(job):
    """Return each term's coefficient and variable index, as arrays with one row per constraint."""
    rng, shape = job.create_rng(), (job.size // TERMS_PER_ROW, TERMS_PER_ROW)
    return rng.uniform(1, 2, shape), rng.integers(shape[0], size=shape)


def add_rows(job, x, require, exp):
    """Pass mostly linear constraints over `x` to `require`, term by term, and return the objective."""
    weights, variable_indices = generate_coefficients(job)
    for i, (row, columns) in enumerate(zip(weights.tolist(), variable_indices.tolist(), strict=True)):
        require(
            sum(weight * x[j] for weight, j in zip(row, columns, strict=True)) + x[i] * x[columns[0]] >= 1
        )
    return sum(exp(x[i]) for i in range(len(weights)))


def build_from_scalars(job):
    p = tw.Problem()
    p.minimize(add_rows(job, p.continuous("x", 0, 1, shape=job.size // TERMS_PER_ROW), p.require, tw.exp))
    return p


def build_from_arrays(job):
    p, (weights, variable_indices) = tw.Problem(), generate_coefficients(job)
    x = p.continuous("x", 0, 1, shape=len(weights))
    p.require((x[variable_indices] * weights).sum(1) + x * x[variable_indices[:, 0]] >= 1)
    p.minimize(tw.exp(x).sum())
    return p


def build_pyomo_model(job):
    import pyomo.environ as pyo

    m = pyo.ConcreteModel()
    m.x, m.rows = pyo.Var(range(job.size // TERMS_PER_ROW), bounds=(0, 1)), pyo.ConstraintList()
    m.cost = pyo.Objective(expr=add_rows(job, m.x, m.rows.add, pyo.exp))
    return m


def build_scip_model(job):
    import pyscipopt

    model = pyscipopt.Model()
    x = [model.addVar(ub=1) for _ in range(job.size // TERMS_PER_ROW)]
    model.addCons(add_rows(job, x, model.addCons, pyscipopt.exp) <= model.addVar(obj=1))


def make_build_benchmark(name, build):
    def wrap_builder(function):
        return lambda job: lambda: function(job)

    peers = {"Pyomo": wrap_builder(build_pyomo_model), "PySCIPOpt": wrap_builder(build_scip_model)}
    return PathBenchmark(name, "terms", TERM_COUNTS, lambda job: lambda: build(job).build_instance(), peers)


def set_up_thalweg_write(job):
    p = build_from_arrays(job)
    return lambda: p.write_nl("ours.nl")


def set_up_pyomo_write(job):
    m = build_pyomo_model(job)
    return lambda: m.write("theirs.nl", io_options={"symbolic_solver_labels": True})


def set_up_scip_read(_, transform=False):
    import pyscipopt

    def read_problem():
        model = pyscipopt.Model()
        model.hideOutput()
        model.readProblem("problem.nl")
        if transform:  # SCIP's counterpart of lowering: its transformed problem, without any reduction
            model.setParam("presolving/maxrounds", 0)
            model.presolve()

    return read_problem


def build_site_model(job):
    """Return a site selection problem with one demand. It is convex, so Bonmin proves its optimum too."""
    import pyomo.environ as pyo

    fixed_cost, quadratic_cost, capacity = (
        job.create_rng().uniform([5, 0.5, 2], [15, 2, 6], (job.size, 3)).T.tolist()
    )
    m, sites = pyo.ConcreteModel(), range(job.size)
    m.x, m.on = pyo.Var(sites, bounds=(0, 6)), pyo.Var(sites, domain=pyo.Binary)
    m.open = pyo.Constraint(sites, rule=lambda m, i: m.x[i] <= capacity[i] * m.on[i])
    m.demand = pyo.Constraint(expr=sum(m.x.values()) >= 1.3 * job.size)
    m.cost = pyo.Objective(expr=sum(fixed_cost[i] * m.on[i] + quadratic_cost[i] * m.x[i] ** 2 for i in sites))
    return m


def make_pyomo_setup(name):
    def set_up(job):
        import pyomo.environ as pyo

        def solve():
            m = build_site_model(job)
            pyo.SolverFactory(name).solve(m, options={"bonmin.time_limit": TIME_LIMIT_SECONDS})
            return pyo.value(m.cost)

        return solve

    return set_up


def get_bonmin_peer(set_up):
    return {"Bonmin": set_up} if shutil.which("bonmin") else {}


def make_solve_benchmark(name, set_up_thalweg, peers):
    return PathBenchmark(
        name,
        "sites",
        (3, 10, 100),
        set_up_thalweg,
        peers,
        prepare=lambda job: build_site_model(job).write("sites.nl"),
    )


SCIP_SCRIPT = f"""
import pyscipopt
model = pyscipopt.Model()
model.readProblem("sites.nl")
model.setParams({{"limits/gap": 1e-4, "limits/time": {TIME_LIMIT_SECONDS}}})
model.optimize()
"""

PATHS = [
    make_build_benchmark("Problem, term by term", build_from_scalars),
    make_build_benchmark("Problem, with arrays", build_from_arrays),
    PathBenchmark(
        "Problem.write_nl", "terms", TERM_COUNTS, set_up_thalweg_write, {"Pyomo": set_up_pyomo_write}
    ),
    PathBenchmark(
        "read_nl",
        "terms",
        TERM_COUNTS,
        lambda _: lambda: tw.read_nl("problem.nl"),
        {"SCIP": set_up_scip_read},
        prepare=lambda job: build_pyomo_model(job).write("problem.nl"),
    ),
    PathBenchmark(
        "read_nl and lowering",
        "terms",
        TERM_COUNTS,
        lambda _: lambda: lower_instance(tw.read_nl("problem.nl").build_instance()),
        {"SCIP": partial(set_up_scip_read, transform=True)},
        prepare=lambda job: build_pyomo_model(job).write("problem.nl"),
    ),
    make_solve_benchmark(
        "Pyomo's solve", make_pyomo_setup("thalweg"), get_bonmin_peer(make_pyomo_setup("bonmin"))
    ),
    make_solve_benchmark(
        "thalweg -AMPL",
        lambda _: make_command_call("sites.nl", "-AMPL", f"time_limit={TIME_LIMIT_SECONDS}"),
        get_bonmin_peer(
            lambda _: make_process_call(
                "bonmin", "sites.nl", "-AMPL", f"bonmin.time_limit={TIME_LIMIT_SECONDS}"
            )
        ),
    ),
    make_solve_benchmark(
        "thalweg solve",
        lambda _: make_command_call("solve", "sites.nl", "--time-limit", TIME_LIMIT_SECONDS),
        {"SCIP": lambda _: make_script_call(SCIP_SCRIPT)},
    ),
    make_solve_benchmark(
        "thalweg compare",
        lambda _: make_command_call(
            "compare", "sites.nl", "--solvers", "thalweg,scip", "--time-limit", TIME_LIMIT_SECONDS
        ),
        {},
    ),
]
