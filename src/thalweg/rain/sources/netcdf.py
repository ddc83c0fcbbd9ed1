"""Local NetCDF files and Zarr stores."""

import math
import mmap
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from thalweg.rain.dataset import CfDataset
from thalweg.rain.limits import check_array_size
from thalweg.rain.sources.cf import build_stack
from thalweg.rain.sources.cf_variables import Dimensions, find_rainfall_variable
from thalweg.rain.sources.chunks import ChunkLayout, LocalChunkReader
from thalweg.rain.sources.header import make_header_variable, read_hdf5_header
from thalweg.rain.sources.stack import MetadataOverrides, RasterStack, split_into_batches
from thalweg.rain.statistics.counting import BlockReader, Hyperslab, RasterBlock
from thalweg.support.ascii_paths import is_path_unsupported
from thalweg.support.errors import InputError
from thalweg.support.fork import ForkSafeLock

# For chunks with fewer values, Python's overhead per chunk outweighs libdeflate's speed.
_MIN_DIRECT_CHUNK_VALUES = 8192
_NETCDF_LOCK = ForkSafeLock()  # the NetCDF library is not thread-safe


def open_stack(path: Path, overrides: MetadataOverrides) -> RasterStack:
    """Read the metadata of the NetCDF file or Zarr store `path`, applying `overrides`."""
    with _wrap_read_errors(path):
        return _read_stack(path, overrides)


def _read_stack(path: Path, overrides: MetadataOverrides) -> RasterStack:
    layout = None
    if path.is_file() and h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            header = read_hdf5_header(file)
            name, dimensions = find_rainfall_variable(header, overrides.variable, str(path))
            chunks = file[name].chunks
            if chunks and math.prod(chunks) >= _MIN_DIRECT_CHUNK_VALUES and file[name].id.get_storage_size():
                layout = ChunkLayout.from_dataset(file[name])
    else:
        with _open_undecoded_dataset(path) as dataset:
            # The NetCDF library reads the missing end of a classic file as zeros, which would be dry days.
            if path.is_file() and path.stat().st_size < _compute_min_classic_size(dataset):
                raise InputError(f"{path} is truncated. Download or export it again.")
            variables = {
                name: make_header_variable(variable, variable.dims, variable.attrs)
                for name, variable in dataset.variables.items()
            }
            header = CfDataset(variables, dataset.attrs)
            name, dimensions = find_rainfall_variable(header, overrides.variable, str(path))
            chunks = dataset.variables[name].encoding.get("chunks")
    variable = header[name]
    check_array_size(variable.values.shape, chunks, variable.values.itemsize, str(path))
    sizes = dict(zip(variable.dims, chunks, strict=True)) if chunks else {**variable.sizes, dimensions[0]: 1}
    depth, height, width = (int(sizes.get(dimension, 1)) for dimension in dimensions)
    reader: BlockReader = XarrayBlockReader(path.absolute(), name, dimensions, depth)
    if layout and variable.dims == dimensions:
        reader = LocalChunkReader(path.absolute(), name, layout)
    return build_stack(header, name, dimensions, (depth, height, width), reader, str(path), overrides)


def _compute_min_classic_size(dataset: Any) -> int:
    """Return the minimum size in bytes of a classic NetCDF file with the header and data of `dataset`."""

    def count_entry_bytes(fixed_bytes: int, entries: Mapping[str, Any]) -> int:
        value_sizes = [
            len(value) if isinstance(value, str) else np.asarray(value).nbytes for value in entries.values()
        ]
        padded_sizes = (4 * math.ceil(size / 4) for size in [*map(len, entries), *value_sizes])
        return fixed_bytes * len(entries) + sum(padded_sizes)

    size = 32 + count_entry_bytes(8, dict.fromkeys(dataset.sizes, "")) + count_entry_bytes(12, dataset.attrs)
    for name, variable in dataset.variables.items():
        size += count_entry_bytes(28, {name: ""}) + 4 * variable.ndim
        size += count_entry_bytes(12, variable.attrs) + variable.nbytes
    return size


@dataclass(frozen=True)
class XarrayBlockReader:
    """Reads a variable with any layout and dimension order."""

    path: Path
    variable: str
    dimensions: Dimensions
    block_depth: int

    def read_blocks(self, hyperslab: Hyperslab) -> Iterator[RasterBlock]:
        _, rows, columns = hyperslab
        with _open_undecoded_dataset(self.path) as dataset:
            variable = dataset.variables[self.variable]
            singleton_indices = {name: 0 for name in variable.dims if name not in self.dimensions}
            for days in split_into_batches(hyperslab, self.block_depth):
                axes = zip(self.dimensions, (days, rows, columns), strict=True)
                slices = {name: slice(axis.start, axis.stop) for name, axis in axes if name is not None}
                values = variable.isel(singleton_indices | slices).load().transpose(*slices).to_numpy()
                shape = (len(days), len(rows), len(columns))
                yield RasterBlock(days.start, rows.start, columns.start, values.reshape(shape))


@contextmanager
def _open_undecoded_dataset(path: Path) -> Iterator[Any]:
    import xarray as xr

    options: dict[str, Any] = {"decode_cf": False, "create_default_indexes": False, "cache": False}
    source: Any = path
    with _wrap_read_errors(path), ExitStack() as stack:
        if path.is_dir():
            options |= {"engine": "zarr", "consolidated": False}
        else:
            options["engine"] = "netcdf4"
            stack.enter_context(_NETCDF_LOCK)
            if is_path_unsupported(path):
                with path.open("rb") as file:
                    source = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield stack.enter_context(xr.open_dataset(source, **options))


@contextmanager
def _wrap_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"Cannot read {path} as NetCDF or Zarr: {error}") from error
