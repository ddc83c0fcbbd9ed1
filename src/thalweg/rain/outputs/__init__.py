"""The output files of a result, and its summary."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from thalweg.rain.dataset import ResultDataset
from thalweg.rain.outputs.figure import FigureWriter
from thalweg.rain.outputs.map import write_map
from thalweg.rain.outputs.rasters import (
    get_sidecar_path,
    write_monthly_geotiff,
    write_netcdf,
    write_season_geotiff,
)
from thalweg.rain.outputs.table import (
    write_monthly_table,
    write_season_table,
    write_series_table,
    write_trend_table,
)
from thalweg.rain.statistics.definitions import RAINY_DAYS, Statistic
from thalweg.rain.statistics.file_names import SEASON_STEM
from thalweg.rain.statistics.variables import (
    FEATURE_MEAN,
    SERIES_FIELDS,
    SPREAD_FIELDS,
    TREND_FIELDS,
    has_season,
    has_series,
    list_statistics,
    select_statistic,
)
from thalweg.support.executors import wait_for_result
from thalweg.support.files import PathLike, write_atomically

# A writer may return the rest of its work as a function, which then runs on another thread.
Writer = Callable[[ResultDataset, Path], Callable[[], None] | None]

_SEASON_WRITERS = {f"{SEASON_STEM}.tif": write_season_geotiff, f"{SEASON_STEM}.csv": write_season_table}
_SERIES_WRITERS = {"series.csv": write_series_table, "trends.csv": write_trend_table}


class OutputFile(NamedTuple):
    name: str
    write: Writer
    statistic: Statistic | None = None  # None if the file has all of them


def list_output_files(
    statistics: Iterable[Statistic], includes_season: bool, includes_series: bool
) -> list[OutputFile]:
    """Return the files of a result with `statistics`, and with a season and a series as specified."""
    writers_by_suffix: dict[str, Writer] = {
        ".tif": write_monthly_geotiff,
        ".nc": write_netcdf,
        ".csv": write_monthly_table,
        ".png": FigureWriter(),
    }
    files = [
        OutputFile(statistic.identifier + suffix, write, statistic)
        for statistic in statistics
        for suffix, write in writers_by_suffix.items()
    ]
    writers: dict[str, Writer] = {"map.html": write_map}
    writers |= _SEASON_WRITERS if includes_season else {}
    writers |= _SERIES_WRITERS if includes_series else {}
    return files + [OutputFile(name, write) for name, write in writers.items()]


def save(result: ResultDataset, output_directory: PathLike) -> list[Path]:
    """Write `result`, from `rainy_days`, into `output_directory`, and return the paths.

    They are four for each statistic, the map, two for a season and two for a series: five by default.
    No file is replaced until all are complete.
    """
    Path(output_directory).mkdir(parents=True, exist_ok=True)
    files = list_output_files(list_statistics(result), has_season(result), has_series(result))
    files_by_path = {Path(output_directory, file.name): file for file in files}
    try:
        _write_outputs(result, files_by_path)
    except OSError as error:
        raise OSError(f"Cannot write into {output_directory}: {error.strerror or error}.") from error
    return list(files_by_path)


def _write_outputs(result: ResultDataset, files_by_path: dict[Path, OutputFile]) -> None:
    def write_file(path: Path) -> Callable[[], None] | None:
        _, write, statistic = files_by_path[path]
        return write(select_statistic(result, statistic) if statistic else result, temporary_paths[path])

    # Compression releases the GIL, so it runs on other threads while Python draws. NetCDF is not thread-safe.
    with ExitStack() as stack, ThreadPoolExecutor(1) as netcdf_pool, ThreadPoolExecutor(1) as image_pool:
        temporary_paths = {path: stack.enter_context(write_atomically(path)) for path in files_by_path}
        temporary_sidecars = {
            get_sidecar_path(path): get_sidecar_path(temporary_path)
            for path, temporary_path in temporary_paths.items()
            if path.suffix == ".tif"
        }
        for temporary_sidecar in temporary_sidecars.values():
            stack.callback(temporary_sidecar.unlink, missing_ok=True)
        pools = {".nc": netcdf_pool, ".tif": image_pool}
        futures: list[Future[Any]] = [
            pools[path.suffix].submit(write_file, path) for path in files_by_path if path.suffix in pools
        ]
        for path in files_by_path:
            if path.suffix not in pools and (finish_writing := write_file(path)):
                futures.append(image_pool.submit(finish_writing))
        for future in futures:
            wait_for_result(future)
        for sidecar, temporary_sidecar in temporary_sidecars.items():
            sidecar.unlink(missing_ok=True)
            with suppress(FileNotFoundError):
                temporary_sidecar.replace(sidecar)


def summary(result: ResultDataset) -> dict[str, Any]:
    """Return `result` without its grids, as built-in types. `thalweg rain --json` prints these keys."""
    statistics = list_statistics(result)
    features: list[dict[str, Any]] = [{"name": str(name)} for name in result["name"].values]
    if RAINY_DAYS in statistics:
        for key, field in {"rainy_days": FEATURE_MEAN, **SPREAD_FIELDS}.items():
            for feature, values in zip(features, field.get_values(result, RAINY_DAYS).tolist(), strict=True):
                feature[key] = values
    metadata = {key: result.attrs[key] for key in ("rule", "source", "years")}
    metadata["notes"] = result.attrs["notes"].splitlines()
    if has_season(result):
        metadata["season"] = result.attrs["season"]
        if has_series(result):
            metadata["series_years"] = result["year"].values.tolist()
        for statistic in statistics:
            months, seasons = (_summarize_period(result, statistic, flag) for flag in (False, True))
            for feature, monthly, season in zip(features, months, seasons, strict=True):
                entry = {"units": statistic.units, "monthly": monthly, "season": season}
                feature.setdefault("statistics", {})[statistic.name] = entry
    return {**metadata, "features": features}


def _summarize_period(result: ResultDataset, statistic: Statistic, is_seasonal: bool) -> list[dict[str, Any]]:
    """Return each feature's fields of `statistic`, for the season if `is_seasonal`, else for the months."""
    fields = {"mean": FEATURE_MEAN, **SPREAD_FIELDS}
    if has_series(result):
        fields |= {f"series_{key}": field for key, field in SERIES_FIELDS.items()} | TREND_FIELDS
    columns = [field.get_values(result, statistic, is_seasonal).tolist() for field in fields.values()]
    return [dict(zip(fields, values, strict=True)) for values in zip(*columns, strict=True)]
