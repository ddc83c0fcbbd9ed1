"""The cooling plant compared with SCIP.

    python benchmarks/chillers.py DATA [--only part-load,plant3,large,nl,year,store]

DATA holds eir_curves.csv, the DOE-2 curves of the Modelica Buildings library, and plant3_LOAD.nl.
"""

import argparse
import csv
import json
import resource
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import numpy as np

from thalweg.chillers import Period, Plant, dispatch, read_plant, schedule
from thalweg.chillers.comparison import run_solvers
from thalweg.chillers.plant import ThermalStore
from thalweg.chillers.samples import generate_hourly_loads, generate_hourly_prices
from thalweg.chillers.units import POWER
from thalweg.minlp.compare.runs import SolverComparison, SolverRun
from thalweg.minlp.core.options import SolveOptions
from thalweg.support.executors import open_process_pool

ROOT = Path(__file__).parents[1]
# Loads in RT, and the minimum kW as SCIP computes them to a gap of 1e-7.
OPTIMA = {
    "part_load": {2160: 1583.807, 1920: 1403.196, 1680: 1244.325, 1440: 993.602, 1200: 832.325, 960: 692.251},
    "six_chillers": {6858: 4738.575, 6477: 4421.649, 6096: 4143.706, 5717: 3842.553, 5334: 3546.437},
}
PLANT3 = ("York_YT_1055kW_5_96COP_Vanes", "Carrier_19XR_1407kW_6_04COP_VSD", "Trane_CVHE_1442kW_6_61COP_VSD")
CurveTable = dict[str, dict[str, float]]


def read_curves(data: Path) -> CurveTable:
    with (data / "eir_curves.csv").open(newline="") as file:
        return {row.pop("name"): {k: float(v) for k, v in row.items()} for row in csv.DictReader(file)}


def write_plant(path: Path, curves: CurveTable, names: list[str], coil: bool) -> Plant:
    text = 'version = 1\nwater.return = ["9 C", "14 C"]\n'
    text += 'conditions = { condenser = "28 C", supply = "7 C", tower_approach = "4 K" }\n'
    if coil:
        design = 0.9 * sum(-curves[name]["QEva_flow_nominal"] for name in names)
        text += (
            f'[coil]\nload = "{design} W"\nsupply = "7 C"\nreturn = "12 C"\nair = "24 C"\nexponent = 0.1\n'
        )
    for index, name in enumerate(names):
        row = curves[name]
        text += f"""[[chiller]]
            name = "C{index + 1}"
            capacity = "{-row["QEva_flow_nominal"]} W"
            part_load = [0.2, 1]
            leaving = ["{row["TEvaLvgMin"]} C", "{row["TEvaLvgMax"]} C"]
            condenser = ["{row["TConEntMin"]} C", "{row["TConEntMax"]} C"]
            flow = "{row["mEva_flow_nominal"]} kg/s"
            flow_range = [0.5, 1.2]
            pump = "{0.349 * row["mEva_flow_nominal"]} kW"
            condenser_pump = "{0.301 * row["mCon_flow_nominal"]} kW"
            doe2.cop = {row["COP_nominal"]}
            doe2.unit = "C"
            doe2.capacity = {[row[f"capFunT{k}"] for k in range(6)]}
            doe2.eir = {[row[f"EIRFunT{k}"] for k in range(6)]}
            doe2.eir_part_load = {[row[f"EIRFunPLR{k}"] for k in range(3)]}
        """
    path.write_text(text)
    return read_plant(path)


def print_runs(runs: list[SolverRun]) -> None:
    cells = []
    for run in runs:
        power = "-" if run.objective is None else f"{run.objective:.3f}"
        bound = "-" if run.bound is None else f"{run.bound:.3f}"
        error = f" WRONG: {run.error_reason}" if run.error_reason else ""
        cells.append(f"{run.solver}: {run.status} {power} >= {bound} in {run.seconds:.3f} s{error}")
    ratio = f"{runs[1].seconds / runs[0].seconds:.1f}x" if len(runs) > 1 else ""
    print(runs[0].problem, *cells, ratio, sep=" | ", flush=True)


def run_part_load(args: argparse.Namespace, directory: Path) -> None:
    options = SolveOptions(args.time_limit, 1e-4)
    with SolverComparison(["scip"], options) as bench:
        for name, optima in OPTIMA.items():
            plant = read_plant(ROOT / "examples" / f"{name}.toml")
            for tons, expected in optima.items():
                runs = run_solvers(
                    plant, plant.conditions(POWER.parse_value(f"{tons} RT", "load")), bench, options
                )
                print("agrees " if abs(runs[0].objective - expected) < 1e-3 else "DIFFERS", end=" ")
                print_runs(runs)


def run_plant3(args: argparse.Namespace, directory: Path) -> None:
    plant, options = (
        write_plant(directory / "plant3.toml", read_curves(args.data), list(PLANT3), False),
        SolveOptions(60, 1e-4),
    )
    with SolverComparison(["scip", *args.also], options) as bench:
        for load in 600, 1200, 1800, 2400, 3000, 3500:
            print_runs(
                run_solvers(plant, plant.conditions(load), bench, options, args.data / f"plant3_{load}.nl")
            )


def run_large_plants(args: argparse.Namespace, directory: Path) -> None:
    """Plants drawn at random from the curves. SCIP gets the middle load of the first plants of 12."""
    curves, rng, options = (
        read_curves(args.data),
        np.random.default_rng(args.seed),
        SolveOptions(args.time_limit, 1e-3),
    )
    with SolverComparison(["scip"], options) as peer, SolverComparison([], options) as no_peer:
        for count, plant_count in (12, 4), (24, 1):
            for coil in False, True:
                results = []
                for draw in range(plant_count):
                    names = rng.choice(list(curves), count, replace=False).tolist()
                    plant = write_plant(directory / f"{count}{'-coil' * coil}.toml", curves, names, coil)
                    for fraction in 0.1, 0.3, 0.5, 0.65, 0.8:
                        load = fraction * plant.nominal_capacity
                        bench = peer if (count, draw, fraction) == (12, 0, 0.5) else no_peer
                        runs = run_solvers(plant, plant.conditions(load), bench, options)
                        results.append(runs[0])
                        if bench is peer or not runs[0].is_solved:
                            print_runs(runs)
                seconds = [run.seconds for run in results]
                print(
                    f"{count} chillers, coil {coil}: {sum(run.is_solved for run in results)} of "
                    f"{len(results)} proved; median {median(seconds):.2f} s, max {max(seconds):.2f} s",
                    flush=True,
                )


def time_command(directory: Path, *arguments: str) -> tuple[dict, float]:
    command, start = [sys.executable, "-m", "thalweg", *arguments, "--json"], perf_counter()
    process = subprocess.run(command, cwd=directory, check=True, stdout=subprocess.PIPE)
    return json.loads(process.stdout), perf_counter() - start


def run_nl_files(args: argparse.Namespace, directory: Path) -> None:
    """Both commands, from start to exit, on random plants of 12 chillers."""
    curves, rng = read_curves(args.data), np.random.default_rng(args.seed)
    for coil in False, True:
        names = rng.choice(list(curves), 12, replace=False).tolist()
        plant = write_plant(directory / "plant.toml", curves, names, coil)
        for fraction in 0.3, 0.5, 0.7:
            command = ["chillers", "plant.toml", "--load", str(fraction * plant.nominal_capacity)]
            time_command(directory, *command, "--nl", "plant.nl")
            expected, chillers_seconds = time_command(directory, *command)
            result, solve_seconds = time_command(directory, "solve", "plant.nl")
            print(
                f"coil {coil}, load {fraction}: "
                f"chillers {expected['power_kw']:.2f} kW in {chillers_seconds:.2f} s; "
                f"solve {result['status']} {result['objective']:.2f} kW in {solve_seconds:.2f} s; "
                f"ratio {solve_seconds / chillers_seconds:.2f}",
                flush=True,
            )


def run_year(args: argparse.Namespace, directory: Path) -> None:
    """The complete command, from its start to the written schedule and plot."""
    write_plant(directory / "year.toml", read_curves(args.data), list(PLANT3), coil=True)
    generate_hourly_loads(3300, args.days, datetime(2025, 1, 1), args.seed).write_csv(directory / "year.csv")
    arguments = ["chillers", "year.toml", "--loads", "year.csv", "--gap", "1e-3"]
    arguments += ["-o", "schedule.csv", "--plot", "year.png"]
    arguments += ["--jobs", str(args.jobs)] if args.jobs else []
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    totals, seconds = time_command(directory, *arguments)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{totals['periods']} hours {totals['statuses']}: {seconds:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime - before.ru_utime - before.ru_stime:.1f} s of CPU, "
        f"{usage.ru_maxrss / 1024:.0f} MB; saving {totals['saving_share']:.1%} "
        f"over {totals['compared']} hours"
    )


def run_store(args: argparse.Namespace, directory: Path) -> None:
    """A week of hours for three chillers with a store. The chillers, the store and the prices are random."""
    curves = read_curves(args.data)
    for seed in range(args.seed, args.seed + args.weeks):
        rng = np.random.default_rng(seed)
        names = rng.choice(list(curves), 3, replace=False).tolist()
        has_coil, tariff = bool(seed % 2), ("time-of-use", "spot")[seed // 2 % 2]
        plant = write_plant(directory / f"store-{seed}.toml", curves, names, has_coil)
        capacity, rate = plant.nominal_capacity, rng.uniform(0.25, 0.5)
        store = ThermalStore(rng.uniform(1.5, 5) * capacity, rate * capacity, rate * capacity, 0.95)
        start_cost, min_run_hours = [(0.0, 0.0), (0.01, 0.0), (0.01, 2.0)][seed % 3]
        chillers = [
            replace(c, start_cost=start_cost * c.capacity, min_run_hours=min_run_hours)
            for c in plant.chillers
        ]
        plant = replace(plant, chillers=tuple(chillers), store=store)
        loads = generate_hourly_loads(0.75 * capacity, 7, datetime(2025, rng.integers(4, 10), 1), seed)
        periods = [
            Period(plant.conditions(load, wet_bulb=wet_bulb), price=price)
            for (_, load, wet_bulb), price in zip(
                loads.iter_rows(), generate_hourly_prices(tariff, 7, seed), strict=True
            )
        ]
        start, cpu_start = perf_counter(), process_time()
        with open_process_pool(args.jobs) if args.jobs else nullcontext() as executor:
            totals = schedule(plant, periods, executor=executor).totals()
        print(
            f"seed {seed}, {tariff}, coil {has_coil}, start costs {bool(start_cost)}, "
            f"minimum run {min_run_hours:g} h: cost {totals['cost']:,.0f} "
            f"({totals['objective_without_store']:,.0f} without the store), gap {totals['gap']:.2%}, "
            f"{totals['unmet_kwh']:,.0f} kWh unmet, {perf_counter() - start:.1f} s, "
            f"{process_time() - cpu_start:.1f} s of CPU in this process",
            flush=True,
        )


def main() -> None:
    benchmarks = {
        "part-load": run_part_load,
        "plant3": run_plant3,
        "large": run_large_plants,
        "nl": run_nl_files,
        "year": run_year,
        "store": run_store,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default=",".join(benchmarks))
    parser.add_argument("--also", action="append", default=[], help="another solver for the plant3 files")
    parser.add_argument("--time-limit", type=float, default=10)
    parser.add_argument("--days", type=int, default=365)
    parser.add_argument("--jobs", type=int, help="processes for the year and the store")
    parser.add_argument("--weeks", type=int, default=6, help="random plants with a store")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument(
        "--keep", type=Path, help="a directory for the plant files, the schedule and the plot"
    )
    args = parser.parse_args()
    dispatch(read_plant(ROOT / "examples" / "plant.toml"), 2000)  # loads the kernels and SciPy
    with TemporaryDirectory() as directory:
        for name in args.only.split(","):
            benchmarks[name](args, args.keep or Path(directory))


if __name__ == "__main__":
    main()
