"""Checks on callers' arguments. Each returns the value in the form that the rest of the code expects."""

import numbers
import operator
import reprlib
from typing import Any

import numpy as np

from streamer.errors import InvalidInputError
from streamer.model import limits
from streamer.model.grid import Array


def number(value: Any, what: str, low: float = -limits.COORDINATE_M, high: float = limits.COORDINATE_M) -> float:
    try:
        if isinstance(value, float | int | numbers.Real) and low <= float(value) <= high:
            return float(value)
    except OverflowError:
        pass
    raise InvalidInputError(f"{what} must be a number from {low:g} to {high:g}, not {reprlib.repr(value)}")


def whole(value: Any, what: str, low: int = -limits.BLOCK_COORDINATE, high: int = limits.BLOCK_COORDINATE) -> int:
    if not (isinstance(value, int | np.integer) and low <= operator.index(value) <= high):
        raise InvalidInputError(f"{what} must be a whole number from {low} to {high}, not {reprlib.repr(value)}")
    return operator.index(value)


def text(value: Any, what: str) -> str:
    if not isinstance(value, str) or len(value) > limits.NAME_CHARACTERS:
        raise InvalidInputError(
            f"{what} must be text of at most {limits.NAME_CHARACTERS} characters, not {reprlib.repr(value)}"
        )
    try:
        value.encode()
    except UnicodeEncodeError:
        raise InvalidInputError(f"{what} is not valid Unicode: {value!a}") from None
    return value


def fitted(data: Any, dtype: np.dtype[Any], what: str) -> Array:
    """`data` as an array of `dtype`. Floats may round to a narrower float; any other loss is an error."""
    try:
        if dtype.names is not None:
            return _fitted_records(data, dtype, what)
        given = np.asarray(data)
        if given.dtype == dtype:
            return given
        if given.dtype.kind in "fO" and dtype.kind in "iu" and not isinstance(data, np.ndarray):
            # numpy makes floats of a list that mixes small integers with ones above 2**63.
            given = np.asarray(data, dtype=object)
        if given.size and (given.dtype.kind in "SUV") != (dtype.kind in "SUV"):
            raise TypeError(f"found {given.dtype}")
        with np.errstate(all="ignore"):
            if given.dtype.kind == "c" and dtype.kind != "c":
                raise TypeError("found complex numbers")
            result = given.astype(dtype)
            lost = _lost(given, result)
    except InvalidInputError:
        raise
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidInputError(f"{what}: the values do not fit {dtype}: {error}") from None
    if lost.any():
        raise InvalidInputError(f"{what}: the value {given[lost].flat[0]} does not fit {dtype}")
    return result


def points(first: Any, second: Any, names: tuple[str, str] = ("x", "z")) -> tuple[Array, Array]:
    """Two coordinates, numbers or arrays, as float arrays of one shape."""
    xs, zs = fitted(first, np.dtype(float), names[0]), fitted(second, np.dtype(float), names[1])
    both = " and ".join(names)
    if not ((np.abs(xs) <= limits.COORDINATE_M).all() and (np.abs(zs) <= limits.COORDINATE_M).all()):
        raise InvalidInputError(f"{both} must be numbers within ±{limits.COORDINATE_M:g}, and not NaN")
    try:
        xs, zs = np.broadcast_arrays(xs, zs)
    except ValueError:
        raise InvalidInputError(f"{both} must have the same shape, not {xs.shape} and {zs.shape}") from None
    return xs, zs


def _lost(given: Array, result: Array) -> Array:
    if given.dtype.kind == "O" and result.dtype.kind in "fc":
        return np.asarray(np.equal(given, np.array(None)))
    if result.dtype.kind in "fc":
        return np.asarray(np.isfinite(given) & ~np.isfinite(result))
    if result.dtype.kind in "SU":
        return np.asarray(result.astype(given.dtype) != given)
    return np.asarray((result != given) & (given == given) if result.dtype.kind in "mM" else result != given)


def _fitted_records(data: Any, dtype: np.dtype[Any], what: str) -> Array:
    names = dtype.names or ()
    if not isinstance(data, np.ndarray):
        # Through objects, because numpy's own conversion of tuples truncates 1.5 and wraps -1.
        loose = np.dtype([(name, object) for name in names])
        rows = np.array([tuple(row) for row in data], dtype=loose)
        shape, columns = rows.shape, [rows[name].tolist() for name in names]
    elif set(data.dtype.names or ()) == set(names):
        shape, columns = data.shape, [data[name] for name in names]
    else:
        raise InvalidInputError(f"{what}: needs records with the fields {names}, found {data.dtype}")
    result = np.zeros(shape, dtype)  # Zeros, so that padding never stores stray memory.
    for name, column in zip(names, columns, strict=True) if result.size else ():
        values = fitted(column, dtype[name].base, f'{what}, field "{name}"')
        if values.shape != result[name].shape:
            raise InvalidInputError(f'{what}: field "{name}" needs shape {result[name].shape}, found {values.shape}')
        result[name] = values
    return result
