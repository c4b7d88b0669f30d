"""Write rows as Parquet, a group at a time."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from vit_deploy.extras import needs
from vit_deploy.runtime.answers import Row
from vit_deploy.runtime.files import printable
from vit_deploy.serving.locations import is_uri, resolve

_ROWS_PER_GROUP = 4096


@contextlib.contextmanager
def parquet_writer(target: str, embeddings: bool) -> Iterator[Callable[[Row], None]]:
    """`target` is a path or a URI. The rows so far are kept even if the run stops early."""
    with needs("ray", "Writing Parquet"):
        import pyarrow as pa
        from pyarrow import parquet

    prediction = pa.struct({"index": pa.int32(), "label": pa.string(), "score": pa.float64()})
    column, item = ("embedding", pa.float32()) if embeddings else ("predictions", prediction)
    schema = pa.schema({"file": pa.string(), column: pa.list_(item), "error": pa.string()})
    if not is_uri(target):
        Path(target).parent.mkdir(parents=True, exist_ok=True)
    filesystem, path = resolve(target) if is_uri(target) else (None, Path(target))
    waiting: list[dict[str, Any]] = []

    def flush() -> None:
        writer.write_table(pa.Table.from_pylist(waiting, schema))
        waiting.clear()

    def write(row: Row) -> None:
        texts = {"file": printable(row.file), "error": row.error and printable(row.error)}
        waiting.append(row.as_json() | texts)
        if len(waiting) == _ROWS_PER_GROUP:
            flush()

    with parquet.ParquetWriter(path, schema, filesystem=filesystem) as writer:
        try:
            yield write
        finally:
            flush()
