"""`thalweg demo rain`: ten years on an imaginary island. The data is generated, and no network is used."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import shapely
import xarray as xr
from scipy.ndimage import gaussian_filter

from thalweg.rain import rainy_days, save
from thalweg.support.ascii_paths import write_through_ascii_path
from thalweg.support.files import write_atomically
from thalweg.support.progress import print_to_stderr

_LONGITUDES = -29.975 + 0.05 * np.arange(80)
_LATITUDES = -12.975 + 0.05 * np.arange(60)


def run(output_directory: Path) -> dict[str, Any]:
    """Generate the inputs in `output_directory`, write the outputs there, and return a summary."""
    print_to_stderr("This demo runs on generated rainfall over an imaginary island. None of it was measured.")
    angle = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    radius = 1 + 0.16 * np.sin(3 * angle) + 0.08 * np.cos(5 * angle) + 0.03 * np.sin(11 * angle)
    island = shapely.Polygon(np.c_[-28 + 1.55 * radius * np.cos(angle), -11.5 + 1.1 * radius * np.sin(angle)])
    rainfall_path, districts_path = (
        output_directory / "generated_rainfall.nc",
        output_directory / "generated_districts.geojson",
    )
    with write_atomically(rainfall_path) as temporary_path, write_through_ascii_path(temporary_path) as path:
        _generate_rainfall(island).to_netcdf(path, encoding={"precip": {"zlib": True, "complevel": 1}})
    with write_atomically(districts_path) as temporary_path:
        temporary_path.write_text(json.dumps(_generate_districts(island)))
    result = rainy_days(rainfall_path, area=districts_path)
    save(result, output_directory)
    annual_days = result["feature_rainy_days"].sum("month").to_numpy()
    return {
        "data": "generated, not measured",
        "rule": result.attrs["rule"],
        "years": result.attrs["years"],
        **{
            f"rainy_days_a_year_in_the_{name.lower()}": float(days)
            for name, days in zip(result["name"].to_numpy(), annual_days, strict=True)
        },
        "map": str(output_directory / "map.html"),
        "figure": str(output_directory / "rainy_days.png"),
    }


def _generate_rainfall(island: Any) -> xr.Dataset:
    """Return spatially correlated rainfall that peaks in February and on the eastern slopes of `island`."""
    days = xr.date_range("2011-01-01", "2020-12-31")
    longitude, latitude = np.meshgrid(_LONGITUDES, _LATITUDES)
    season = np.cos(2 * np.pi * (days.day_of_year.to_numpy() - 45) / 365.25)[:, None, None]
    slopes = np.exp(-((longitude + 27.2) ** 2 + (latitude + 11.4) ** 2 / 2))
    noise = np.random.default_rng(0).standard_normal((len(days), *longitude.shape), dtype=np.float32)
    storms = gaussian_filter(noise, (0, 3, 3), mode="wrap")
    rain = 12 * np.maximum(storms / storms.std() + 0.55 * season + 1.1 * slopes - 0.8, 0)
    rain[:, ~shapely.contains_xy(island.buffer(0.04), longitude, latitude)] = np.nan
    return xr.Dataset(
        {"precip": (("time", "lat", "lon"), rain.round().astype(np.float32), {"units": "mm/day"})},
        {"time": days, "lat": _LATITUDES, "lon": _LONGITUDES},
        {"title": "Generated data, not measured"},
    )


def _generate_districts(island: Any) -> dict[str, Any]:
    east = shapely.Polygon([(-27.4, -14), (-28.0, -9), (-25, -9), (-25, -14)])
    geometries = {"West": island.difference(east), "East": island.intersection(east)}
    features = [
        {"type": "Feature", "properties": {"name": name}, "geometry": geometry.__geo_interface__}
        for name, geometry in geometries.items()
    ]
    return {"type": "FeatureCollection", "features": features}
