"""The columns of a frame that hold numbers, but are not quantities."""

import re
from typing import Any

from . import checks as check
from .frames import column_names, stored_index

# What pandas' index is called once Arrow, Dask or a CSV file has made a column of it.
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__|Unnamed: 0(\.\d+)?")
_UNKNOWN_TO_DASK = "__UNKNOWN_CATEGORIES__"  # stands in for categories that it has yet to see


def check_features(X: Any) -> None:
    names = column_names(X)
    if hasattr(X.__class__, "column_names"):  # Arrow
        dtypes = [field.type for field in X.schema if field.name not in stored_index(X)]
    else:
        dtypes = X.dtypes
    if coded := [name for name, dtype in zip(names, dtypes, strict=True) if _is_coded(dtype)]:
        check.refuse_guess(
            f"the columns {check.brief(coded)} of X are categorical, and their codes are no "
            "quantities: expand them with pd.get_dummies, or convert them with astype(float)"
        )
    if not hasattr(X, "iloc") and names[:1] == [""]:  # as Polars and Arrow read such a CSV file
        refuse_index([""])
    refuse_index(list(filter(_INDEX.fullmatch, names)))


def refuse_index(names: list[str]) -> None:
    if names:
        check.refuse_guess(
            f"the columns {names} of X were a pandas index, which is no feature: drop them, or "
            "read the file with index_col=0. To use them, rename them"
        )


def _is_coded(dtype: Any) -> bool:
    """Categories of text are left out, because they are refused when they are read."""
    dtype = getattr(dtype, "pyarrow_dtype", dtype)
    if hasattr(dtype, "index_type"):  # an Arrow dictionary
        return "string" not in str(dtype.value_type)
    categories: Any = getattr(dtype, "categories", None)
    if not hasattr(categories, "inferred_type"):  # not pandas' categorical
        return False
    return categories.dtype.kind in "iuf" or list(categories[:1]) == [_UNKNOWN_TO_DASK]
