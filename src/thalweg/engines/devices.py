"""Selection of an engine by the `device` argument."""

from thalweg.engines.program import Executable, Program
from thalweg.support.errors import InputError, require_extra

XLA_DEVICES = ("gpu", "gpu-tf32", "xla")
DEVICES = ("cpu", *XLA_DEVICES, "numpy")


def create_executable(program: Program, device: str = "cpu", threads: int | None = None) -> Executable:
    """Prepare `program` for execution on `device`.

    "cpu" is native code on at most `threads` threads, and "gpu" is XLA on every GPU. "gpu-tf32" also lets
    matrix products round their float32 factors to TensorFloat-32. For testing, "xla" is XLA on JAX's default
    backend and "numpy" interprets the graph.
    """
    if device == "cpu":
        from thalweg.engines.native.executable import NativeExecutable

        return NativeExecutable(program, threads)
    if device == "numpy":
        from thalweg.engines.numpy_engine import NumpyExecutable

        return NumpyExecutable(program)
    if device in XLA_DEVICES:
        with require_extra("gpu"):
            from thalweg.engines.xla.executable import XlaExecutable

        return XlaExecutable(program, gpu_only=device != "xla", allow_tf32=device == "gpu-tf32")
    raise InputError(f"device must be one of {', '.join(DEVICES)}, not {device!r}.")
