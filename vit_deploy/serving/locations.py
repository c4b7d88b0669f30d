"""List and read images on the driver's disk, or on any file system that has a URI."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import PurePosixPath
from typing import Any

from vit_deploy.bundle.reader import PathLike
from vit_deploy.errors import ImageError
from vit_deploy.runtime.files import expand_folders, is_hidden, is_image_name
from vit_deploy.runtime.images import Encoded, read_file

_URI = re.compile(r"[a-z][a-z0-9+.-]+://[^/?]*", re.IGNORECASE)


def is_uri(path: str) -> bool:
    return bool(_URI.match(path))


def list_images(paths: Iterable[PathLike]) -> Iterator[str]:
    """In the order of a local run."""
    for path in (os.fspath(each) for each in paths):
        yield from (_below(path) or [path]) if is_uri(path) else expand_folders([path])


def fetch(name: str) -> Encoded | ImageError:
    try:
        if not is_uri(name):
            return read_file(name)
        filesystem, path = resolve(name)
        with filesystem.open_input_stream(path, compression=None) as stream:
            return Encoded(name, stream.read())
    except ImageError as error:
        return error
    except (OSError, ValueError, ImportError) as error:
        return ImageError(f"Cannot read {name}: {error}. Check the path.")


def resolve(uri: str) -> tuple[Any, str]:
    """The path is taken as it is typed, so that `%`, `#` and spaces in names need no escapes."""
    root = _URI.match(uri)
    assert root is not None
    if root[0].lower().startswith(("http://", "https://")):
        return _filesystem(f"fsspec+{root[0]}/")[0], uri
    path, _, options = uri[root.end() :].partition("?")
    filesystem, base = _filesystem(f"{root[0]}/" + (f"?{options}" if options else ""))
    return filesystem, base.rstrip("/") + path


@cache
def _filesystem(root: str) -> tuple[Any, str]:
    from pyarrow import fs

    return fs.FileSystem.from_uri(root)


def _below(uri: str) -> list[str]:
    """Nothing for what is no folder, or cannot be listed: reading it then gives its row."""
    from pyarrow import fs

    if uri.lower().startswith(("http://", "https://")):
        return []
    try:
        filesystem, path = resolve(uri)
        if filesystem.get_file_info(path).type != fs.FileType.Directory:
            return []
        entries = filesystem.get_file_info(fs.FileSelector(path, recursive=True))
    except OSError, ValueError:
        return []
    found = [PurePosixPath(entry.path).relative_to(path) for entry in entries if entry.is_file]
    images = [f for f in found if is_image_name(f.name) and not any(map(is_hidden, f.parts))]
    folder, mark, options = uri.partition("?")
    ordered = sorted(images, key=lambda file: (file.parent.parts, file.name))
    return [f"{folder.rstrip('/')}/{file}{mark}{options}" for file in ordered]
