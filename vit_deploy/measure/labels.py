"""The true classes of a folder's images, from a CSV file or from one folder per class."""

import csv
import io
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from vit_deploy import progress
from vit_deploy.errors import InputError
from vit_deploy.runtime.files import is_image_name
from vit_deploy.text_files import read_text

_LABEL_HEADINGS = {"label", "class", "target", "category"}


class Classes:
    """Finds a class by its name, by one of its comma-separated synonyms, or by its index."""

    def __init__(self, names: Sequence[str] | None, count: int) -> None:
        self.count = count
        self._meanings: dict[str, set[int]] = {}
        for index, name in enumerate(names or []):
            for synonym in name.split(","):
                self._meanings.setdefault(_plain(synonym), set()).add(index)
        whole: dict[str, set[int]] = {}
        for index, name in enumerate(names or []):
            whole.setdefault(_plain(name), set()).add(index)
        self._meanings |= whole

    def matching(self, label: str) -> set[int]:
        if named := self._meanings.get(_plain(label)):
            return named
        number = re.fullmatch(r"(\d+)(?:\.0+)?", label.strip())
        return {int(number[1])} if number and int(number[1]) < self.count else set()


def true_classes(
    folder: Path, files: Sequence[Path], table: Path | None, classes: Classes
) -> list[int] | None:
    if table is None:
        return _from_folders(folder, files, classes)
    rows = _from_table(table, classes)
    found = []
    for file in files:
        # A table may name a file by any ending of its path.
        parts = _path_key(str(file.absolute())).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        if (key := next((ending for ending in endings if ending in rows), None)) is None:
            raise InputError(f"{table} has no row for {file.relative_to(folder)}. Add one.")
        found.append(rows[key])
    return found


def _from_folders(folder: Path, files: Sequence[Path], classes: Classes) -> list[int] | None:
    if any(file.parent == folder for file in files):
        return None
    names = [file.relative_to(folder).parts[0] for file in files]
    meanings = {name: classes.matching(name) for name in names}
    synsets = sorted(path.name for path in folder.iterdir() if re.fullmatch(r"n\d{8}", path.name))
    if len(synsets) == classes.count:  # ImageNet numbers its classes in this order
        meanings |= {name: {index} for index, name in enumerate(synsets)}
    if unclear := [name for name, indices in meanings.items() if len(indices) != 1]:
        progress.say(
            f"No top-1 is reported: the folder '{unclear[0]}' is not named after one class."
        )
        return None
    return [min(meanings[name]) for name in names]


def _from_table(table: Path, classes: Classes) -> dict[str, int]:
    text = read_text(table)
    # The right delimiter is the one that leaves image names in cells of their own.
    readings = [_rows(text, delimiter) for delimiter in ",;\t|"]
    rows = max(
        readings, key=lambda rows: sum(len(r) > 1 and any(map(is_image_name, r)) for r in rows)
    )
    first = next(
        (n for n, row in enumerate(rows) if len(row) > 1 and any(map(is_image_name, row))), None
    )
    if first is None:
        raise InputError(f"{table} names no image. Write one row per image: file,label.")
    file_column = next(n for n, cell in enumerate(rows[first]) if is_image_name(cell))
    heading = next((row for row in reversed(rows[:first]) if any(row)), [])
    label_column = _label_column(table, heading, rows[first:], file_column)

    labels: dict[str, int] = {}
    for number, row in enumerate(rows[first:], first + 1):
        if not any(row) or row == heading:
            continue
        file, label = (row[n] if n < len(row) else "" for n in (file_column, label_column))
        indices = classes.matching(label)
        if len(indices) != 1:
            raise InputError(
                f"{table}, row {number}: '{label}' names {len(indices) or 'none'} of the model's "
                f"classes. Give a class name or an index from 0 to {classes.count - 1}."
            )
        if labels.setdefault(_path_key(file), min(indices)) not in indices:
            raise InputError(f"{table}, row {number}: {file} has two labels. Keep one.")
    return labels


def _label_column(table: Path, heading: list[str], rows: list[list[str]], files: int) -> int:
    others = {n for row in rows for n, cell in enumerate(row) if cell and n != files}
    named = {n for n, cell in enumerate(heading) if cell.lower() in _LABEL_HEADINGS}
    if len(columns := others & named or others) != 1:
        raise InputError(f"{table} does not show which column is the label. Head it 'label'.")
    return min(columns)


def _rows(text: str, delimiter: str) -> list[list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return [[cell.strip() for cell in row] for row in reader]
    except csv.Error:
        return []


def _path_key(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").removeprefix("./")


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("_", " ").casefold().split())
