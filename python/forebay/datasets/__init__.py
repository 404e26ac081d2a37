"""Moves frames between tables and data sets on disk.

`from_minari` and `to_minari` need the extra `forebay[minari]`, and `from_parquet` and `to_parquet`
need `forebay[parquet]`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["from_minari", "from_parquet", "to_minari", "to_parquet"]

_PACKAGES = {"minari": ("minari", "h5py", "PIL", "tqdm"), "parquet": ("pyarrow", "tqdm")}

if TYPE_CHECKING:
    from forebay.datasets._from_minari import from_minari
    from forebay.datasets._from_parquet import from_parquet
    from forebay.datasets._to_minari import to_minari
    from forebay.datasets._to_parquet import to_parquet
else:

    def __getattr__(name):
        """Imports at first use, so that each format works without the other's packages."""
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        extra = name.partition("_")[2]
        try:
            for package in _PACKAGES[extra]:
                import_module(package)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(
                f"{name} needs {error.name}: pip install 'forebay[{extra}]'", name=error.name
            ) from error
        return getattr(import_module(f"{__name__}._{name}"), name)
