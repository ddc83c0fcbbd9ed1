"""`thalweg predict MODEL DATA`."""

import argparse
from pathlib import Path

from thalweg.cli.output import print_json
from thalweg.cli.table_options import add_read_options, build_read_options
from thalweg.support.errors import InputError
from thalweg.support.files import reject_input_overwrite
from thalweg.support.progress import print_to_stderr


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL")
    parser.add_argument("data", type=Path, metavar="DATA", help="CSV, TSV, gzip, Parquet or xlsx")
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="OUT",
        help=".csv, .tsv, .gz, .xlsx or .parquet (default: stdout)",
    )
    parser.add_argument(
        "--interval",
        type=float,
        dest="coverage",
        metavar="COVERAGE",
        help="add the bounds of a prediction interval with this coverage, such as 0.9",
    )
    parser.add_argument("--probabilities", action="store_true", help="add a column for each class")
    parser.add_argument("--device", default="cpu", help="cpu, gpu or gpu-tf32")
    add_read_options(parser)


def run(args: argparse.Namespace) -> None:
    from thalweg.serialization.loading import load_model
    from thalweg.tables.predicting import predict_file

    if args.json and args.output is None:
        raise InputError("With --json the summary goes to stdout. Pass -o OUT.csv for the rows.")
    if args.output is not None:
        reject_input_overwrite(args.output, [args.model])
    model = load_model(args.model)
    summary = predict_file(
        model,
        args.data,
        args.output,
        build_read_options(args),
        args.coverage,
        args.probabilities,
        args.device,
    )
    for note in [*summary.notes, summary.format_message()]:
        print_to_stderr(note)
    if args.json:
        print_json(
            {
                "rows": summary.row_count,
                "rows_outside": summary.out_of_range_row_count,
                "outside": summary.out_of_range_counts,
                "columns": summary.added_columns,
                "notes": summary.notes,
                "output": args.output,
                "missing": summary.missing_counts,
            }
        )
