"""Find the images below a folder."""

import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from vit_deploy.errors import ImageError

_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp"),
    *(".tif", ".tiff", ".gif", ".avif", ".ppm", ".pgm"),
)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text."""
    return name.encode(errors="backslashreplace").decode()


def find_images(folder: Path) -> Iterator[Path]:
    """In order of name, a folder's own files first. Hidden files and folders are passed over."""
    return _walk(folder, _refuse)


def expand_folders(paths: Iterable[str | os.PathLike[str]]) -> Iterator[str]:
    """A folder that has no image, or cannot be listed, stays: reading it then gives the error."""
    for path in paths:
        unlisted: list[OSError] = []
        found = False
        for image in _walk(Path(path), unlisted.append) if os.path.isdir(path) else ():
            found = True
            yield str(image)
        yield from (os.fspath(error.filename) for error in unlisted)
        if not found and not unlisted:
            yield os.fspath(path)


def _walk(folder: Path, on_error: Callable[[OSError], None]) -> Iterator[Path]:
    seen = set()
    for parent, folders, files in os.walk(folder, onerror=on_error, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not is_hidden(name))
        for name in sorted(files):
            if is_image_name(name) and not is_hidden(name):
                yield Path(parent, name)


def _refuse(error: OSError) -> None:
    raise ImageError(f"Cannot list {error.filename}: {error.strerror}. Give a folder of images.")
