"""Gets a table's stored values back from batches that have passed its casts."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from forebay._arrays import DType, dtype_named
from forebay._batch import Batch
from forebay._checks import quote
from forebay.datasets._frames import Frames


def as_stored(batches: Iterable[Batch], status: Mapping[str, Any]) -> Iterator[Frames]:
    """`cast=False` still applies each `DTypeCast` that has an `orig_dtype`.

    Pixels that it has made floats become integers again, which a table stores unscaled.
    """
    casts = [it["dtype_cast"] for it in status["options"]["transforms"] if it["dtype_cast"]]
    integers: dict[str, tuple[DType, float]] = {}
    for column in status["columns"]:
        name, stored = column["name"], dtype_named(column["dtype"])
        names = name, name.removeprefix("next/")
        own = [cast for cast in casts if cast["orig_dtype"] and cast["column"] in names]
        is_wider = all(np.can_cast(stored, dtype_named(cast["dtype"])) for cast in own)
        if is_wider and len(own) == 1 and stored.kind in "iu" and "float" in own[0]["dtype"]:
            integers[name] = stored, own[0]["scale"]
        elif not is_wider or any(cast["scale"] != 1 for cast in own):
            warnings.warn(
                f"column {quote(name)} is exported as its DTypeCast gives it, which may round the "
                "stored values",
                stacklevel=4,
            )
    for batch in batches:
        yield dict(batch) | {
            name: np.rint(batch[name].astype(np.float64) / scale).astype(dtype)
            for name, (dtype, scale) in integers.items()
        }
