"""A file of tests that imports an optional package skips without it, but fails in CI."""

import pytest

from helpers.tools import missing

OPTIONAL = {
    *("cuda", "dask", "distributed", "h5py", "IPython", "lsprotocol", "pandas", "PIL"),
    *("pygls", "pyopencl", "pytest_lsp", "triton", "xarray", "zarr"),
}


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name.split(".")[0] in OPTIONAL:
                missing(f"{cause.name} is not installed")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)
