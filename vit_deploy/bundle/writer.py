"""Write a bundle beside its destination, then swap it in, so that no half of one is ever seen."""

import contextlib
import ctypes
import glob
import os
import shutil
import sys
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from vit_deploy.bundle.manifest import ENGINES, MANIFEST, File, Manifest
from vit_deploy.bundle.reader import Bundle, PathLike, fingerprint
from vit_deploy.errors import BundleError, InputError

_LITTER = {".DS_Store", "Thumbs.db"}
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2


@contextlib.contextmanager
def staging(destination: PathLike) -> Iterator[Path]:
    """Yields an empty folder, which becomes `destination` if the block succeeds."""
    target = Path(destination).resolve()
    _check_replaceable(target)
    _remove_abandoned(target)
    folder = target.with_name(f".{target.name}.partial-{os.getpid()}-{uuid.uuid4().hex[:8]}")
    try:
        folder.mkdir(parents=True)
        yield folder
        for path in folder.iterdir():
            if path.is_file():
                with path.open("rb+") as stream:
                    os.fsync(stream.fileno())
        _check_replaceable(target)
        _swap(folder, target)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def fingerprints(folder: Path) -> dict[str, File]:
    return {path.name: fingerprint(path) for path in sorted(folder.iterdir())}


def write_manifest(folder: Path, manifest: Manifest) -> None:
    (folder / MANIFEST).write_text(manifest.model_dump_json(indent=2) + "\n", encoding="utf-8")


def _check_replaceable(target: Path) -> None:
    if os.path.ismount(target) or target == Path.cwd().resolve():
        raise InputError(
            f"{target} cannot be replaced in one step. Export to a new folder inside it."
        )
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    try:
        ours = {*Bundle(target).manifest.files, MANIFEST, ENGINES, *_LITTER}
    except BundleError as error:
        raise InputError(
            f"{target} exists and is not a bundle that this release can read, so it will not be "
            "overwritten. Choose another output folder, or remove this one."
        ) from error
    if others := sorted({path.name for path in target.iterdir()} - ours):
        raise InputError(
            f"{target} holds files that no export wrote ({', '.join(others[:5])}), and replacing "
            "it would lose them. Move them out, or choose another output folder."
        )


def _remove_abandoned(target: Path) -> None:
    """A killed export cannot clean up after itself."""
    for folder in target.parent.glob(f".{glob.escape(target.name)}.partial-*-*"):
        process = folder.name.split("-")[-2]
        if process.isdigit() and not psutil.pid_exists(int(process)):
            shutil.rmtree(folder, ignore_errors=True)


def _swap(folder: Path, target: Path) -> None:
    """Afterwards `folder` holds the old bundle, if there was one."""
    if not target.exists():
        folder.rename(target)
    elif not _exchange(folder, target):
        aside = folder.with_name(folder.name.replace(".partial-", ".previous-"))
        try:
            target.rename(aside)
            folder.rename(target)
        finally:
            if aside.exists():
                aside.rename(folder if target.exists() else target)


def _exchange(first: Path, second: Path) -> bool:
    """Only Linux, on local file systems, swaps two folders in one step."""
    rename = getattr(ctypes.CDLL(None), "renameat2", None) if sys.platform == "linux" else None
    return bool(
        rename and rename(_AT_FDCWD, bytes(first), _AT_FDCWD, bytes(second), _RENAME_EXCHANGE) == 0
    )
