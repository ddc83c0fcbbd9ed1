"""`thalweg fit DATA --target COLUMN`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thalweg.cli.output import print_json
from thalweg.cli.table_options import add_read_options, build_read_options
from thalweg.cli.workers import add_worker_options, open_executor
from thalweg.support.formatting import format_table
from thalweg.support.progress import print_to_stderr

if TYPE_CHECKING:
    from thalweg.tables.evaluation.holdout import HoldoutEvaluation


def configure(parser: argparse.ArgumentParser) -> None:
    def add_column_option(flag: str, help: str, required: bool = False) -> None:
        parser.add_argument(flag, action="append", default=[], metavar="COLUMN", help=help, required=required)

    parser.add_argument("data", type=Path, metavar="DATA", help="CSV, TSV, gzip, Parquet or xlsx")
    add_column_option(
        "--target", "the column to predict; repeat it for several numeric targets", required=True
    )
    parser.add_argument(
        "--task", choices=["classification", "regression"], help="default: inferred from the target"
    )
    add_column_option("--drop", "do not use this column; repeat, or separate names with commas")
    add_column_option("--keep", "use this column even if it looks like an identifier or has outliers")
    add_column_option("--categories", "treat this column's numbers as categories")
    parser.add_argument(
        "--class",
        action="append",
        default=[],
        dest="classes",
        metavar="WORD",
        help="a label of the target that looks like a missing value, such as NA",
    )
    parser.add_argument(
        "--group", metavar="COLUMN", help="hold out rows with equal values in this column together"
    )
    parser.add_argument(
        "--random-split",
        action="store_true",
        help="hold out random rows even if sorted by date or autocorrelated",
    )
    parser.add_argument(
        "--size",
        choices=["default", "compact"],
        default="default",
        help="compact is one small smooth network, for optimising over many inputs",
    )
    parser.add_argument("--time-limit", type=float, metavar="S", help="maximum training time in seconds")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--device", default="cpu", help="cpu, gpu or gpu-tf32")
    parser.add_argument("-o", "--output", type=Path, metavar="MODEL", help="default: DATA's name, .thalweg")
    parser.add_argument("--report", type=Path, metavar="PAGE", help="default: MODEL's name, .report.html")
    add_worker_options(parser)
    add_read_options(parser)


def _print_scores(evaluation: "HoldoutEvaluation") -> None:
    from thalweg.tables.evaluation.metrics import METRIC_LABELS, MODEL_LABELS, format_number

    holdout_count, row_count = len(evaluation.actual), len(evaluation.dataset.data.frame)
    print(f"Scores on {holdout_count:,} held-out rows of {row_count:,}, {evaluation.split_description}")
    for target, scores in evaluation.scores.items():
        rows = [[f"{target} ({evaluation.task})", *[METRIC_LABELS[key] for key in scores["thalweg"]]]]
        rows += [[MODEL_LABELS[key], *map(format_number, row.values())] for key, row in scores.items()]
        padded_rows = [[label, *(f" {cell}" for cell in cells)] for label, *cells in rows]
        print(format_table(padded_rows, "<" + ">" * len(scores["thalweg"])))
    if evaluation.interval_coverage is not None:
        print(f"The 90% intervals cover {evaluation.interval_coverage:.1%} of them.")


def _build_json(evaluation: "HoldoutEvaluation", model_path: Path, report_path: Path) -> dict[str, Any]:
    model, dataset = evaluation.model, evaluation.dataset
    return {
        "task": evaluation.task,
        "targets": model.targets,
        "classes": model.classes,
        "rows": len(dataset.data.frame),
        "rows_without_target": dataset.missing_target_count,
        "held_out_rows": len(evaluation.actual),
        "split": evaluation.split_description,
        "columns": {column.name: column.kind for column in model.columns},
        "left_out": {name: reason.value for name, reason in model.dropped_columns.items()},
        "scores": evaluation.scores,
        "interval_coverage": evaluation.interval_coverage,
        "importance": evaluation.importance,
        "giveaways": evaluation.leaking_columns,
        "model": model_path,
        "report": report_path,
        "missing": dataset.missing_counts,
        "outliers": [
            {
                "column": outlier.column_name,
                "row": outlier.row_number,
                "value": outlier.value,
                "sheet": outlier.sheet,
            }
            for outlier in dataset.outliers
        ],
        "notes": evaluation.notes,
        "folds": evaluation.fold_count,
        "beats_constant": model.validation and model.validation.beats_constant,
    }


def run(args: argparse.Namespace) -> None:
    from thalweg.tables.dataset import FitSpec
    from thalweg.tables.fitting import fit_file, resolve_output_paths
    from thalweg.tables.training.bagging import FitOptions

    spec = FitSpec(
        targets=args.target,
        task=args.task,
        drop=args.drop,
        keep=args.keep,
        categories=args.categories,
        group=args.group,
        random_split=args.random_split,
        classes=args.classes,
    )
    model_path, report_path = resolve_output_paths(args.data, args.output, args.report)
    with open_executor(args) as executor:
        options = FitOptions(args.size, args.time_limit, args.seed, args.device, executor, progress=None)
        evaluation = fit_file(
            args.data,
            spec,
            model_path,
            report_path,
            options,
            build_read_options(args),
            replace_other_model=args.output is not None,
        )
    for note in evaluation.notes:
        print_to_stderr(note)
    if args.json:
        print_json(_build_json(evaluation, model_path, report_path))
    else:
        _print_scores(evaluation)
        print_to_stderr(f"Wrote {model_path} and {report_path}")
