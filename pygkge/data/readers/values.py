"""Parsing of a column of strings as numbers, dates or categories."""

import re
from collections.abc import Callable, Sequence
from functools import partial
from math import nan

import numpy as np
import pandas as pd

from pygkge.errors import PygkgeError
from pygkge.progress import log

CATEGORY = "category"
MISSING_VALUES = {
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "<na>",
    "nan",
    "nat",
    "null",
    "none",
    "\\n",
    "?",
    "-",
    "--",
    "\u2013",
}
_BOOLEAN_CATEGORIES = {"true": "true", "yes": "true", "false": "false", "no": "false"}
_SYMBOL = re.compile(r"\s?([$€£¥%])\s?")
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"
_DATE = re.compile(
    rf"[+-]?\d{{4}}(-\d\d?$|([-/.])\d\d?\2\d\d?(?!\d|\.))|\d\d?([-/.])\d\d?\3(\d\d){{1,2}}(\s|$)"
    rf"|(\w+,? )?(\d\d?\w*\W+)?({_MONTH})[a-z]*\W+(\d\d?\w*\W+)?\d{{4}}\b|\d\d?-({_MONTH})-\d\d$",
    re.IGNORECASE,
)
_XSD_DATE = re.compile(
    r"(?P<year>[+-]?\d{4}|[+-]\d{5,9})(-(?P<month>\d\d)(-(?P<day>\d\d)(T(?P<time>\d\d:\d\d:\d\d(\.\d+)?))?)?)?"
    r"(Z|(?P<zone>[+-]\d\d:\d\d))?"
)


def _create_number_parser(decimal_separator: str, group_separator: str) -> Callable[[str], float]:
    groups = rf"[1-9]\d{{0,2}}(?:[{group_separator}'\u2019\s]\d{{2,3}})*[{group_separator}'\u2019\s]\d{{3}}"
    pattern = re.compile(
        rf"[+-]?(?:(?:(?:\d+|{groups})(?:[{decimal_separator}]\d*)?|[{decimal_separator}]\d+)"
        r"(?:e[+-]?\d+)?|inf(?:inity)?)"
    )
    translation = str.maketrans(decimal_separator, ".", f"{group_separator}'\u2019")
    return lambda text: (
        float("".join(text.split()).translate(translation)) if pattern.fullmatch(text.lower()) else nan
    )


def _parse_year(day_first: bool, text: str) -> float:
    """Return a date as a fractional year, as 2000.5 for ``2000-07-02``, or NaN if it is invalid."""
    if re.fullmatch(r"-?\d{1,4}(\.\d+)?", text):
        return float(text)
    if parts := _XSD_DATE.fullmatch(text):
        return _convert_xsd_date(parts)
    if not (_DATE.match(text) and re.search(r"\d{4}", text)) and not re.fullmatch(r"\d{8}", text):
        return nan  # A year of two digits has no century.
    if parts := re.fullmatch(r"(\d\d?)([-/.])(\d\d?)\2(\d{4})(.*)", text):
        day, month = (parts[1], parts[3]) if day_first or parts[2] == "." else (parts[3], parts[1])
        text = f"{parts[4]}-{month}-{day}{parts[5]}"
    try:
        time = pd.Timestamp(text)
        time = time.tz_convert(None) if time.tz else time
    except ValueError, OverflowError:
        return nan
    days = time.day_of_year - 1 + (time.hour + time.minute / 60 + time.second / 3600) / 24
    return time.year + days / (365 + time.is_leap_year)


def _convert_xsd_date(parts: re.Match[str]) -> float:
    """Return the fractional year, in UTC if there is a time of day. The year may be negative."""
    try:
        day = np.datetime64(f"{parts['year'].lstrip('+')}-{parts['month'] or '01'}-{parts['day'] or '01'}")
    except ValueError:
        return nan
    hours, minutes, seconds = map(float, (parts["time"] or "0:0:0").split(":"))
    if hours + minutes / 60 > 24 or minutes >= 60 or seconds >= 61:
        return nan
    if parts["time"] and parts["zone"]:
        hours, minutes = hours - int(parts["zone"][:3]), minutes - int(parts["zone"][0] + parts["zone"][4:])
    time = day + np.timedelta64(int(3600 * hours + 60 * minutes + seconds), "s")
    year = time.astype("datetime64[Y]")
    start, end = (year + np.arange(2).astype("timedelta64[Y]")).astype("datetime64[s]")
    return 1970 + int(year.astype(int)) + float((time - start) / (end - start))


_NUMBER_PARSERS = {
    "number": _create_number_parser(".", ","),
    "decimal-comma": _create_number_parser(",", "."),
}
_DATE_PARSERS = {"day-first": partial(_parse_year, True), "month-first": partial(_parse_year, False)}
DATE_TYPES = ("date", *_DATE_PARSERS)
COLUMN_TYPES = (*_NUMBER_PARSERS, *DATE_TYPES, CATEGORY)


def infer_column_type(name: str, cells: pd.Series) -> str | None:
    """Return the type of most cells: ``category``, ``date``, or ``None`` for numbers in either format."""
    cells = _strip_symbol(cells[~cells.str.lower().isin(MISSING_VALUES)])
    cells = cells.iloc[:: len(cells) // 10_000 + 1]
    if cells.str.fullmatch(r"0\d+").any() or re.search(r"(?i)(\b|_)(zip|post(al)?_?code)(code|\b|_)", name):
        return CATEGORY
    is_number = np.logical_or.reduce([cells.map(parse).notna() for parse in _NUMBER_PARSERS.values()])
    is_date = cells.map(_DATE.match).notna().to_numpy()
    if 2 * (is_number | is_date).sum() < len(cells):
        return CATEGORY
    is_year = cells.str.fullmatch(r"\d{4}").to_numpy(bool)
    return "date" if is_date.any() and (is_date | is_year).sum() >= (is_number & ~is_year).sum() else None


def read_categories(cells: pd.Series, known_categories: Sequence[str] = ()) -> pd.Series:
    """Return the cells that are not missing. ``None`` is a value, as is ``NA`` among codes such as ``EU``."""
    has_codes = any(re.fullmatch("(?!NA)[A-Z]{2}", value) for value in (*cells.unique(), *known_categories))
    cells = cells[~cells.str.lower().isin(MISSING_VALUES - {"none"}) | ((cells == "NA") & has_codes)]
    booleans = cells.str.lower().map(_BOOLEAN_CATEGORIES)
    return (
        booleans
        if booleans.notna().all() and set(known_categories) <= set(_BOOLEAN_CATEGORIES.values())
        else cells
    )


def read_numbers(
    name: str,
    cells: pd.Series,
    column_type: str | None,
    format_location: Callable[[int], str],
    strict: bool,
    option: str = "--features",
) -> tuple[pd.Series, str]:
    """Return the numbers or fractional years of the cells that are not missing, and the detected type.

    Args:
        name: The column's name, for messages.
        column_type: One of ``COLUMN_TYPES``, which resolves an ambiguous format; ``None`` for numbers.
        format_location: Maps an index of ``cells`` to its source location.
        strict: Whether an invalid cell raises an error. Otherwise it counts as missing.
        option: The flag that error messages name.
    """
    cells = cells[~cells.str.lower().isin(MISSING_VALUES)]
    is_date = column_type in DATE_TYPES
    codes, unique_texts = pd.factorize(cells if is_date else _strip_symbol(cells))
    values_by_format = {
        key: np.array([parse(text) for text in unique_texts], float)[codes]
        for key, parse in (_DATE_PARSERS if is_date else _NUMBER_PARSERS).items()
    }
    best, other = sorted(
        values_by_format, key=lambda key: (np.isnan(values_by_format[key]).sum(), key != column_type)
    )
    values, is_invalid = values_by_format[best], np.isnan(values_by_format[best])
    for row in np.flatnonzero(is_invalid)[:1]:
        expected = "a date with a four-digit year" if is_date else "a number"
        message = f"{format_location(cells.index[row])}: {name} has {cells.iloc[row]!r:.60}"
        message += f", which is not {expected}"
        if is_date and re.fullmatch(r"\d{5}([.,]\d+)?", cells.iloc[row]):
            message += ". If it is a spreadsheet's serial number, format the column as dates"
            if strict:
                raise PygkgeError(message)
        if strict:
            alternative = f", or write {name}:category in --features" * (option == "--features")
            raise PygkgeError(f"{message}. Correct the value{alternative}")
        log.warning("%s; %d such values count as missing", message, is_invalid.sum())
    if best != column_type and np.array_equal(is_invalid, np.isnan(values_by_format[other])):
        for row in np.flatnonzero(~is_invalid & (values != values_by_format[other]))[:1]:
            raise PygkgeError(
                f"{format_location(cells.index[row])}: {name} has {cells.iloc[row]!r}, which can be "
                f"parsed in two ways; write {name}:{best} or {name}:{other} in {option}"
            )
        best = "date" if is_date else best
    for row in np.flatnonzero(np.isinf(values))[:1]:
        log.warning(
            "%s: %s is infinite; such values count as missing", format_location(cells.index[row]), name
        )
    return pd.Series(values, cells.index)[np.isfinite(values)], best


def _strip_symbol(cells: pd.Series) -> pd.Series:
    """Return ``cells`` without their currency or percent sign, if the column has only one such symbol."""
    cells = cells.str.replace("\u2212", "-")
    has_one_symbol = len(set(_SYMBOL.findall("".join(cells)))) == 1
    return cells.str.replace(_SYMBOL, "", regex=True) if has_one_symbol else cells
