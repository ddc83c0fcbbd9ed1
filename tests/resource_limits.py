"""Running the product in a subprocess with limits on memory and CPU time."""

import os
import subprocess
import sys

import pytest

# RLIMIT_DATA counts writable private memory, so unlike RLIMIT_AS it leaves out libraries and reserved ranges.
LIMITS_PRELUDE = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, ({size}, {size}))
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
"""
SINGLE_THREAD_ENVIRONMENT = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "POLARS_MAX_THREADS": "1"}


def run_with_limits(source, *arguments, megabytes=1000, seconds=60):
    """Run Python `source`, with `arguments` in sys.argv[1:], and return the completed process.

    `megabytes` limits its memory and `seconds` its CPU time.
    """
    if sys.platform != "linux":
        pytest.skip("needs the resource limits of Linux")
    return subprocess.run(
        [
            sys.executable,
            "-c",
            LIMITS_PRELUDE.format(size=megabytes << 20, seconds=seconds) + source,
            *map(str, arguments),
        ],
        capture_output=True,
        text=True,
        env=os.environ | SINGLE_THREAD_ENVIRONMENT,
    )


def get_rejection_message(*arguments, **limits):
    """Assert that `thalweg ARGUMENTS` rejects its input within `limits`, and return its stderr."""
    process = run_with_limits(
        "from thalweg.cli.main import main\nraise SystemExit(main())", *arguments, **limits
    )
    assert process.returncode == 2 and "out of memory" not in process.stderr, process.stderr
    return process.stderr
