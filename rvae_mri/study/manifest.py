"""The CSV manifest: one row a subject, one column a contrast or mask."""

import csv
import os
import re
from pathlib import Path

from rvae_mri.contrasts import CONTRASTS
from rvae_mri.errors import StudyError
from rvae_mri.files import atomic
from rvae_mri.study.cells import safe_cell
from rvae_mri.study.sheets import Row, read_sheet
from rvae_mri.study.source import IMAGE_SUFFIX, Source
from rvae_mri.study.subjects import Found, Study, Subject, safe_id

_MASKS = ("lesion_mask", "brain_mask")
_DETAILS = ("person", "session", "site")
_COLUMN_OF = {
    **{
        token: contrast.name for contrast in CONTRASTS.values() for token in (contrast.name, *contrast.tokens)
    },
    **{name.replace("_", ""): name for name in ("subject", *_MASKS, *_DETAILS)},
}
_NO_FILE = {"", "-", "na", "n/a", "#n/a", "nan", "none", "null"}
_TO_FILL_IN = "?"
_OPTION = re.compile(r"#(channel|series|ignore)=(\d+)$")


def read_manifest(path: Path) -> tuple[list[Found], list[str]]:
    """The subjects that a manifest lists, and notes on it. Every faulty row is named in one error."""
    wanted = f"the column subject and at least one of {', '.join(CONTRASTS)}"
    columns, rows = read_sheet(path, _column, _is_header, wanted)
    rows = [row for row in rows if not _is_remark(row, columns)]
    if faults := [f"line {row.line}: {fault}" for row in rows if (fault := _fault(row, columns))]:
        raise StudyError(f"{path} cannot be used.\n" + "\n".join(faults))
    if not rows:
        raise StudyError(f"{path} has a header and no subjects.")
    found = [_subject(row, columns, path.parent) for row in rows]
    _require_some_scan(path, found)
    unused = {
        name: None
        for item in found
        for name, cell in item.subject.columns.items()
        if IMAGE_SUFFIX.search(cell)
    }
    known = ", ".join((*CONTRASTS, *_MASKS))
    return found, [f"The images in column {name!r} are not used. Image columns: {known}." for name in unused]


def write_manifest(study: Study, path: Path) -> None:
    """Write the manifest that loads as this study. Paths below its folder are relative."""
    folder = path.parent.resolve()
    extra = list(dict.fromkeys(name for subject in study for name in subject.columns))
    rows = [["subject", *study.contrasts, *_MASKS, *_DETAILS, *extra]]
    for subject in study:
        lacking = _TO_FILL_IN if subject.problems else ""
        scans = [_cell(subject.images.get(name), folder) or lacking for name in study.contrasts]
        masks = [_cell(subject.lesion_mask, folder), _cell(subject.brain_mask, folder)]
        details = [subject.person, subject.session, subject.site]
        carried = [subject.columns.get(name, "") for name in extra]
        rows.append([subject.id, *scans, *masks, *details, *carried])
    # Excel needs the byte-order mark to read accents.
    with atomic(path) as partial, partial.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file).writerows([safe_cell(cell) for cell in row] for row in rows)


def _require_some_scan(path: Path, found: list[Found]) -> None:
    scans = [source.path for item in found for source in item.subject.images.values()]
    if scans and not any(os.path.lexists(scan) for scan in scans):
        raise StudyError(
            f"None of the scans that {path} lists exists; the first is {scans[0]}. Is their disk mounted? "
            "Relative paths start at the manifest's folder."
        )


def _is_header(columns: set[str]) -> bool:
    return "subject" in columns and not columns.isdisjoint(CONTRASTS)


def _column(cell: str) -> str:
    return _COLUMN_OF.get(re.sub(r"[\s_-]", "", cell.lower()), cell)


def _is_remark(row: Row, columns: list[str]) -> bool:
    """A row of units or totals, say, which names neither a subject nor a file."""
    cells = zip(columns, row.cells, strict=False)
    return not any(cell for name, cell in cells if name in ("subject", *CONTRASTS, *_MASKS))


def _fault(row: Row, columns: list[str]) -> str:
    cells = dict(zip(columns, row.cells, strict=False))
    if any(row.cells[len(columns) :]):
        return f"{len(row.cells)} cells under {len(columns)} columns. Quote cells that hold the delimiter."
    if not cells.get("subject"):
        return "the subject cell is empty."
    if any("\n" in cells.get(name, "") for name in _COLUMN_OF.values()):
        return "a cell runs over several lines. Look for a quote that is not closed."
    if any("\0" in cell for cell in row.cells):
        return "a cell holds a NUL character."
    return ""


def _subject(row: Row, columns: list[str], folder: Path) -> Found:
    cells = {name: "" for name in columns if name}
    cells |= {name: cell for name, cell in zip(columns, row.cells, strict=False) if name}
    given = cells.pop("subject")
    unclear = {
        name: f"The manifest has {_TO_FILL_IN} for {name}. Name the scan, or empty the cell."
        for name in CONTRASTS
        if cells.get(name) == _TO_FILL_IN
    }
    sources = {name: _source(cells.pop(name, ""), folder) for name in (*CONTRASTS, *_MASKS)}
    subject = Subject(
        id=safe_id(given),
        images={name: source for name in CONTRASTS if (source := sources[name])},
        lesion_mask=sources["lesion_mask"],
        brain_mask=sources["brain_mask"],
        person=cells.pop("person", ""),
        session=cells.pop("session", ""),
        site=cells.pop("site", ""),
        columns=cells,
        notes=() if safe_id(given) == given else (f"Renamed from {given!r}, which cannot name a folder.",),
    )
    return Found(subject, f"line {row.line}", unclear)


def _source(cell: str, folder: Path) -> Source | None:
    if cell.lower() in _NO_FILE or cell == _TO_FILL_IN:
        return None
    options: dict[str, list[int]] = {"channel": [], "series": [], "ignore": []}
    while option := _OPTION.search(cell):
        options[option[1]].insert(0, int(option[2]))
        cell = cell[: option.start()]
    path = folder / os.path.expanduser(cell)  # noqa: PTH111  Path.expanduser raises for a name like ~x
    if "\\" in cell and not os.path.lexists(path):
        path = folder / cell.replace("\\", "/")
    channel, series = (next(iter(options[name]), None) for name in ("channel", "series"))
    return Source(path, channel, series, tuple(options["ignore"]))


def _cell(source: Source | None, folder: Path) -> str:
    if source is None:
        return ""
    text = str(source.path.relative_to(folder) if source.path.is_relative_to(folder) else source.path)
    if text.lower() in _NO_FILE or text[0] in "~ ":
        text = f"./{text}"
    options = [
        ("channel", source.channel),
        ("series", source.series),
        *(("ignore", n) for n in source.ignore),
    ]
    return text + "".join(f"#{name}={value}" for name, value in options if value is not None)
