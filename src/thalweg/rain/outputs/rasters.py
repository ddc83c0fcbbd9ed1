"""The cloud-optimised GeoTIFF and the NetCDF file."""

from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import netCDF4
import numpy as np
from rasterio.io import MemoryFile
from rasterio.transform import Affine

from thalweg.rain.dataset import ResultDataset
from thalweg.rain.dates import MONTH_NAMES
from thalweg.rain.statistics.result import AUXILIARY_COORDINATES, extract_grid, format_caption
from thalweg.rain.statistics.variables import CELL_MEAN, list_statistics
from thalweg.support.ascii_paths import write_through_ascii_path
from thalweg.support.types import Floats

NODATA = -9999.0  # fmax replaces NaN with this value
_BLOCK_SIZE, _SMALL_BLOCK_SIZE = 512, 128  # a block is compressed in full, however little of it is used


class _Band(NamedTuple):
    description: str
    units: str
    values: Floats


def write_monthly_geotiff(result: ResultDataset, path: Path) -> None:
    """Write one band per month of the only statistic of `result` to `path`."""
    (statistic,) = list_statistics(result)
    months = zip(result["month"].values, CELL_MEAN.get_values(result, statistic), strict=True)
    bands = [_Band(MONTH_NAMES[month - 1], statistic.units, means) for month, means in months]
    _write_geotiff(result, bands, path)


def write_season_geotiff(result: ResultDataset, path: Path) -> None:
    """Write one band per statistic of the season of `result` to `path`."""
    bands = [
        _Band(statistic.name, statistic.units, CELL_MEAN.get_values(result, statistic, is_seasonal=True))
        for statistic in list_statistics(result)
    ]
    _write_geotiff(
        result, bands, path, title=f"Means of {result.attrs['season']}", season=result.attrs["season"]
    )


def _write_geotiff(result: ResultDataset, bands: list[_Band], path: Path, **tags: str) -> None:
    """Write `bands` to `path`, through memory: GDAL does not report a full disk when it closes a file."""
    memory_directory, targets = uuid4().hex, (path, get_sidecar_path(path))
    image, sidecar = (MemoryFile(dirname=memory_directory, filename=target.name) for target in targets)
    with image, sidecar:
        _write_bands(image, result, bands, tags)
        for memory_file, target in zip((image, sidecar), targets, strict=True):
            if len(memory_file):
                target.write_bytes(memory_file.getbuffer())


def _write_bands(image: MemoryFile, result: ResultDataset, bands: list[_Band], tags: dict[str, str]) -> None:
    grid = extract_grid(result)
    values = np.stack([band.values for band in bands], dtype=np.float32)
    with image.open(
        driver="COG",
        width=len(grid.x),
        height=len(grid.y),
        count=len(bands),
        dtype="float32",
        crs=grid.crs,
        transform=Affine(grid.x.step, 0, grid.x.start, 0, grid.y.step, grid.y.start),
        nodata=NODATA,
        compress="deflate",
        level=1,
        blocksize=_SMALL_BLOCK_SIZE if max(grid.shape) <= _SMALL_BLOCK_SIZE else _BLOCK_SIZE,
        overview_resampling="average",
        bigtiff="if_safer",
    ) as raster:
        raster.write(np.fmax(values, NODATA, out=values))
        raster.descriptions = [band.description for band in bands]
        raster.units = [band.units for band in bands]
        raster.update_tags(TIFFTAG_IMAGEDESCRIPTION=format_caption(result))
        raster.update_tags(
            **{key: result.attrs[key] for key in ("title", "rule", "source", "years", "notes")} | tags
        )


def get_sidecar_path(geotiff_path: Path) -> Path:
    """Return where GDAL stores a CRS that GeoTIFF cannot, such as a rotated pole. It overrides the file."""
    return geotiff_path.with_name(f"{geotiff_path.name}.aux.xml")


def write_netcdf(result: ResultDataset, path: Path) -> None:
    """Write all variables and attributes of `result` to the NetCDF file `path`."""
    try:
        with write_through_ascii_path(path) as ascii_path, netCDF4.Dataset(ascii_path, "w") as file:
            file.setncatts(dict(result.attrs))
            # A definition after a write makes the library write the header again.
            variables = [_define_variable(file, str(name), result) for name in result.variables]
            for variable in variables:
                variable[...] = result[variable.name].values
    except (RuntimeError, PermissionError) as error:  # netCDF4 raises these for any write failure
        raise OSError(f"the NetCDF library failed, possibly because the disk is full ({error})") from error


def _define_variable(file: netCDF4.Dataset, name: str, result: ResultDataset) -> Any:
    dimensions, values = tuple(map(str, result[name].dims)), result[name].values
    for dimension, size in zip(dimensions, values.shape, strict=True):
        if dimension not in file.dimensions:
            file.createDimension(dimension, size)
    is_coordinate = name in (*dimensions, *AUXILIARY_COORDINATES)
    variable = file.createVariable(
        name,
        str if values.dtype.kind in "OUT" else values.dtype,
        dimensions,
        compression="zlib" if values.ndim == 3 else None,
        complevel=1,
        fill_value=np.nan if values.dtype.kind == "f" and not is_coordinate else False,
    )
    variable.setncatts(dict(result[name].attrs))
    if not is_coordinate:
        variable.coordinates = " ".join(
            label for label in AUXILIARY_COORDINATES if set(result[label].dims) <= set(dimensions)
        )
    return variable
