"""CSV as spreadsheets save it. No value is guessed at, and what is ambiguous is refused."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from difflib import get_close_matches
from types import NoneType
from typing import Any, TypeAlias, get_args

from pydantic import BaseModel

from trueup.errors import ConfigError
from trueup.evals import odd_rows

Table: TypeAlias = list[tuple[int, list[str]]]  # each row with the line that it starts on

DELIMITERS = ",;\t|"
HEAD = 12  # rows in which to look for the header
_SEPARATOR_LINE = re.compile(r'"?sep=(.)"?\n')
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")
_VALUE = re.compile(r"[-+]?[\d.,]+|true|false", re.IGNORECASE)


def rows(text: str, model: type[BaseModel] | None) -> Iterator[tuple[str, dict[str, Any]]]:
    if declared := _SEPARATOR_LINE.match(text):
        text = text[declared.end() - 1 :]
    delimiter = declared[1] if declared else _delimiter(text)
    table = _from_header(list(_parse(text, delimiter)))
    if not table:
        return
    (top, header), *body = table
    names = _names(top, [_field(cell.strip(), model) for cell in header])
    _refuse_title(table)
    _refuse_misspelt(top, names, model)
    body = [(line, row) for line, row in body if row != header or len(row) == 1]  # joined files
    _refuse_odd_rows(top, names, body, model)
    width = _width(names)
    for line, row in body:
        if len(row) < width or any(map(str.strip, row[len(names) :])):
            raise ConfigError(
                f"line {line}: this row has {len(row)} values, and the header on line {top} has "
                f"{width}. Put values that hold {delimiter!r} in quotes, and remove any "
                "title or notes."
            )
        pairs = list(zip(names, row, strict=False))
        if stray := next((cell for name, cell in pairs if not name and cell.strip()), None):
            raise ConfigError(f"line {line}: the column of {stray!r:.40} has no name. Name it.")
        values = {name: cell if "\n" in cell else cell.rstrip(" ") for name, cell in pairs if name}
        yield f"line {line}", values if model is None else _fitted(values, model, line, delimiter)


def _parse(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty."""
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise ConfigError(f"line {line}: a quote is out of place ({error}).") from None


def _delimiter(text: str) -> str:
    """The one that gives the most of the first rows the same number of columns, more than one."""
    fits = {}
    for delimiter in DELIMITERS:
        sizes: list[int] = []
        try:
            for _, row in _parse(text, delimiter):
                sizes.append(len(row))
                if len(sizes) == HEAD:
                    break
        except ConfigError:  # if it is the right one, that is reported when the file is read
            pass
        fits[delimiter] = max(Counter(size for size in sizes if size > 1).values(), default=0)
    best, rival, *_ = sorted(fits, key=lambda delimiter: -fits[delimiter])
    if fits[best] == fits[rival] > 0:
        raise ConfigError(
            f"line 1: the columns may be separated by {best!r} or by {rival!r}. "
            f"Add a first line such as sep={best}"
        )
    return best


def _from_header(table: Table) -> Table:
    """Leave out a title: lone cells that # or an empty line sets apart from a wider row."""
    filled = [sum(bool(cell.strip()) for cell in row) for _, row in table[:HEAD]]
    wide = next((index for index, size in enumerate(filled) if size > 1), 0)
    is_comment = all(row[0].startswith("#") for _, row in table[:wide])
    return table[wide:] if is_comment or table[wide][0] > table[wide - 1][0] + 1 else table


def _refuse_title(table: Table) -> None:
    """A title that holds the separator can be as wide as the header, and pass for it."""
    lines = [line for line, _ in table[:3]]
    first = table[0][1]
    stands_apart = len(lines) == 3 and lines[0] + 1 < lines[1] == lines[2] - 1
    if len(first) > 1 and (stands_apart or first[0].startswith("# ")):
        raise ConfigError(
            f"line {lines[0]}: this may be a title or the header. Remove it if it is a title, "
            f"and else {'the empty line after it' if stands_apart else 'the #'}."
        )


def _refuse_misspelt(line: int, names: list[str], model: type[BaseModel] | None) -> None:
    """Such a column would be ignored, and each example would get the field's default."""
    fields = _fields(model)
    absent = [name for name in fields if name not in names]
    for name in names:
        if name not in fields and (meant := get_close_matches(name.lower(), absent, 1, 0.85)):
            raise ConfigError(
                f"line {line}: the column {name!r} may stand for the field {meant[0]!r}. Rename it."
            )


def _refuse_odd_rows(
    top: int, names: list[str], body: Table, model: type[BaseModel] | None
) -> None:
    """Each would add an example that is none, or lose one."""
    if not body:
        return
    cells, fields = [row for _, row in body], _fields(model)
    is_named = not set(fields).isdisjoint(names)
    if not is_named and (value := odd_rows.value_in(names, cells)):
        raise ConfigError(
            f"line {top}: {value!r:.60} looks like the values under it. The first row must name "
            "the columns: add such a row, or rename this column."
        )
    if model and not is_named and _ignores_others(model):
        raise ConfigError(
            f"line {top}: no column is a field of {model.__name__}. The first row must name the "
            f"columns: {', '.join(fields)}."
        )
    advice = "Remove it, or if it is an example, save the file as JSON Lines."
    if odd_rows.has_units(cells):
        raise ConfigError(f"line {body[0][0]}: this looks like units or a second header. {advice}")
    if odd_rows.has_totals(cells):
        raise ConfigError(f"line {body[-1][0]}: this looks like a row of totals. {advice}")


def _ignores_others(model: type[BaseModel]) -> bool:
    """Whether a row with none of its fields would pass, as an example of nothing but defaults."""
    return model.model_config.get("extra") != "allow" and not any(
        field.is_required() or field.validation_alias for field in model.model_fields.values()
    )


def _fields(model: type[BaseModel] | None) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()] if model else []


def _field(column: str, model: type[BaseModel] | None) -> str:
    """A column such as "Order ID" is the model's order_id."""
    names = _fields(model)
    alike = (name for name in names if _bare(name) == _bare(column))
    return column if column in names else next(alike, column)


def _bare(name: str) -> str:
    return re.sub(r"[\W_]", "", name).casefold()


def _names(line: int, names: list[str]) -> list[str]:
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise ConfigError(f"line {line}: two columns are named {twice[0]!r}. Rename one.")
    if value := next((name for name in names if _VALUE.fullmatch(name)), None):
        raise ConfigError(
            f"line {line}: {value!r} looks like a value. The first row must name the columns."
        )
    return names


def _width(names: list[str]) -> int:
    return max(index for index, name in enumerate(names, 1) if name)


def _fitted(
    values: dict[str, Any], model: type[BaseModel], line: int, delimiter: str
) -> dict[str, Any]:
    """An empty cell is ``None`` where the model allows that, and else the field's default."""
    for name, field in model.model_fields.items():
        column = field.alias or name
        if (cell := values.get(column)) is None:
            continue
        kinds = {field.annotation, *get_args(field.annotation)}
        if str not in kinds:
            cell = values[column] = cell.strip()
        is_doubtful = int in kinds or (float in kinds and delimiter == ";")
        if is_doubtful and _GROUPED.fullmatch(cell):
            raise ConfigError(
                f"line {line}: {column}: the dot in {cell} may mark decimals or thousands. "
                "Write whole numbers without it, and decimals in a file with commas between values."
            )
        if not cell.strip() and NoneType in kinds:
            values[column] = None
        elif not cell.strip() and not field.is_required():
            del values[column]
    return values
