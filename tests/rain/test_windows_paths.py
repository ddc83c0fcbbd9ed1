"""The route that NetCDF files take on Windows if their path has non-ASCII letters."""

import netCDF4
import pytest

from tests.rain.rainfall import assert_rainy_days, compute_rainy_days, generate_rainfall
from thalweg.rain import save
from thalweg.rain.sources import netcdf
from thalweg.support import ascii_paths


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_netcdf_files_bypass_an_unsupported_path(tmp_path, monkeypatch, file_format):
    for module in netcdf, ascii_paths:
        monkeypatch.setattr(module, "is_path_unsupported", lambda path: True)
    daily, path = generate_rainfall(), tmp_path / "pluviométrie.nc"
    daily.to_netcdf(path, format=file_format)
    result = compute_rainy_days(path)
    assert_rainy_days(result, daily)
    save(result, tmp_path / "雨")
    (output_path,) = (tmp_path / "雨").glob("*.nc")
    with netCDF4.Dataset(output_path, "a") as file:  # a file built in memory could not be appended to
        assert file["rainy_days"].shape == result["rainy_days"].shape
