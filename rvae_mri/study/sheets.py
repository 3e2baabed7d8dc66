"""Reading a table as spreadsheets save it: any common delimiter, a byte-order mark, rows above the header."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from rvae_mri.errors import StudyError
from rvae_mri.study.cells import plain_cell


@dataclass(frozen=True)
class Row:
    line: int
    cells: list[str]


def read_sheet(
    path: Path,
    column_of: Callable[[str], str],
    is_header: Callable[[set[str]], bool],
    wanted: str,
    *,
    may_be_blank: bool = False,
) -> tuple[list[str], list[Row]]:
    """The columns, and the rows below them that are not blank. The header shows which delimiter is meant.

    `column_of` gives a heading's name, and `wanted` says in words what `is_header` asks of those.
    """
    text = _text(path)
    if may_be_blank and not text.strip():
        return [], []
    for rows in (_rows(path, text, delimiter) for delimiter in ",;\t|"):
        for index, header in enumerate(rows):
            if not is_header(set(columns := [column_of(cell) for cell in header.cells])):
                continue
            if rows[-1].cells:
                raise StudyError(f"{path}, line {rows[-1].line}, has a quote that is not closed.")
            if twice := sorted({name for name in columns if name and columns.count(name) > 1}):
                raise StudyError(f"{path}, line {header.line}: more than one column is {', '.join(twice)}.")
            return columns, [row for row in rows[index:] if any(row.cells) and row.cells != header.cells]
    start = text.strip()[:80].partition("\n")[0]
    raise StudyError(f"{path} has no header row with {wanted}. It starts with {start!r}.")


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise StudyError(
            f'{path} is not UTF-8 text. A workbook is not, nor is what Excel saves as plain "CSV" or as '
            '"Unicode Text". Save it as "CSV UTF-8".'
        ) from error
    except OSError as error:
        raise StudyError(f"{path} cannot be read: {error.strerror}.") from error


def _rows(path: Path, text: str, delimiter: str) -> list[Row]:
    """Every row with the line that it starts on. The last has no cells, unless an open quote swallowed it."""
    reader = csv.reader(io.StringIO(text + "\n\n"), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [plain_cell(cell.strip()) for cell in cells]))
            line = reader.line_num + 1
    except csv.Error as error:
        raise StudyError(f"{path}, line {line}: {error}.") from error
    return rows
