"""Find a model's files, in a folder or on the Hugging Face Hub."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from huggingface_hub import errors as hub_errors
from huggingface_hub import hf_hub_download

from vit_deploy.errors import SourceError

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar")
_HUB_ID = re.compile(r"(?:hf[-_]hub:)?(\w[\w.-]*/[\w.-]+)(?:@([\w./-]+))?")


@dataclass
class Repository:
    """A local folder, or a hub repository pinned to the commit of its first file."""

    folder: Path | None
    hub_id: str | None = None
    revision: str | None = None

    @classmethod
    def open(cls, name: str) -> Repository:
        if Path(name).is_dir():
            return cls(Path(name))
        match = _HUB_ID.fullmatch(name)
        if not match or name.endswith(CHECKPOINT_SUFFIXES):
            raise SourceError(
                f"There is no file or folder '{name}', and it is no hub id. "
                "Check the path, or give an id such as google/vit-base-patch16-224."
            )
        return cls(None, match[1], match[2])

    def __str__(self) -> str:
        return self.hub_id or str(self.folder)

    def find(self, name: str) -> Path | None:
        if self.folder is not None:
            return path if exists(path := self.folder / name) and path.is_file() else None
        return self._download(name)

    def json(self, name: str) -> dict[str, Any] | None:
        path = self.find(name)
        if path is None:
            return None
        try:
            return dict(json.loads(path.read_bytes()))
        except (ValueError, TypeError) as error:
            raise SourceError(f"{path} is not a JSON object ({error}). Save it again.") from error

    def weights(self) -> list[Path]:
        for name in WEIGHT_FILES:
            if path := self.find(name):
                return [path]
            if index := self.json(f"{name}.index.json"):
                return [self._shard(shard) for shard in sorted(set(index["weight_map"].values()))]
        raise SourceError(
            f"{self} has neither {' nor '.join(WEIGHT_FILES)}. If the weights have another name, "
            f"export that file with --like {self}."
        )

    def _shard(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise SourceError(f"{self} lacks {name}, which its index lists. Copy the whole folder.")

    def _download(self, name: str) -> Path | None:
        try:
            path = Path(hf_hub_download(str(self.hub_id), name, revision=self.revision))
        except hub_errors.LocalEntryNotFoundError as error:
            # Offline, an uncached weights file may not exist at all: try the next kind.
            if name in (*WEIGHT_FILES, f"{WEIGHT_FILES[0]}.index.json"):
                return None
            raise self._unreachable(error) from error
        except hub_errors.EntryNotFoundError:
            return None
        except (OSError, ValueError) as error:
            raise self._unreachable(error) from error
        self.revision = path.parent.name
        return path

    def _unreachable(self, error: Exception) -> SourceError:
        causes = (error, error.__cause__)
        statuses = {getattr(getattr(cause, "response", None), "status_code", 0) for cause in causes}
        if statuses & {401, 403, 404} or isinstance(error, hub_errors.HFValidationError):
            return SourceError(
                f"The model '{self}' was not found: it is no local folder, and the Hugging Face "
                "Hub does not offer it. Check the spelling; for a private one run `hf auth login`."
            )
        return SourceError(
            f"Cannot download '{self}' from the Hugging Face Hub ({type(error).__name__}). "
            "Check the network and HF_HUB_OFFLINE, or download it elsewhere and export its folder."
        )


def exists(path: Path) -> bool:
    """`Path.exists` calls an unreachable file missing: a default or the hub would stand in."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    except (OSError, ValueError) as error:
        raise SourceError(f"Cannot reach '{path}' ({error}). Check its permissions.") from error
    return True
