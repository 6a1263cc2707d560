"""What the files say of themselves, which is all that is read before the first batch."""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow

from congru.data.columns import Column, common_type, plain_type
from congru.data.errors import DataError
from congru.data.files import File, RowGroup, naming


def _require(names: Sequence[str], schema: pyarrow.Schema) -> None:
    for name in names:
        if (count := len(schema.get_all_field_indices(name))) > 1:
            raise ValueError(f'{count} columns are called "{name}"; rename one')
        if count == 0:
            by_case = {other.lower().strip(): other for other in schema.names}
            near = difflib.get_close_matches(name.lower(), by_case, 1)
            has = f'did you mean "{by_case[near[0]]}"?' if near else f"it has {', '.join(schema.names[:20])}"
            raise ValueError(f'there is no column "{name}"; {has}')


def _bytes_of(group: Any, leaves: list[int], others: int) -> int:
    """A dictionary makes the file's own figure too low for numbers."""
    chunks = map(group.column, leaves)
    return int(8 * others * group.num_rows + sum(8 * one.num_values + _text_bytes(one) for one in chunks))


def _text_bytes(chunk: Any) -> int:
    return int(max(chunk.total_uncompressed_size, 16 * chunk.num_values)) if chunk.physical_type == "BYTE_ARRAY" else 0


def scan(
    paths: Sequence[str],
    wanted: list[str] | None,
    hashed: list[str],
    fill: Mapping[str, Any],
    dtypes: Mapping[str, str],
) -> tuple[list[RowGroup], list[Column], list[str]]:
    """It also returns a few words on each file, which change if the file does."""
    kinds: dict[str, Any] = {}
    groups, marks = [], []
    for path in paths:
        with naming(path), (file := File(path)).open() as opened:
            schema, footer = opened.schema_arrow, opened.metadata
            own = [name for name in schema.names if not name.startswith("__index_level_")] if wanted is None else wanted
            _require([*own, *kinds, *hashed, *fill, *dtypes], schema)
            if extra := [name for name in own if kinds and name not in kinds]:
                raise ValueError(
                    f'the column "{extra[0]}" is not in {paths[0]}; name the `columns` that all files have'
                )
            for name in own:
                kind = plain_type(schema.field(name).type)
                if (common := common_type(kinds.get(name, kind), kind)) is None:
                    raise ValueError(
                        f'the column "{name}" is {kind}, but {kinds[name]} in {paths[0]}; give all files one schema'
                    )
                kinds[name] = common
            leaves = [
                at
                for at, leaf in enumerate(opened.schema)
                if (leaf.max_repetition_level and leaf.path.rsplit(".", 2)[0] in kinds)
                or (leaf.path in kinds and leaf.path in hashed)
            ]
            for number, group in enumerate(map(footer.row_group, range(footer.num_row_groups))):
                if group.num_rows:
                    groups.append(RowGroup(file, number, group.num_rows, _bytes_of(group, leaves, len(kinds))))
            marks.append(f"{footer.num_rows} rows with the checksum {file.mark}")
    if unread := [name for name in (*hashed, *fill, *dtypes) if name not in kinds]:
        raise DataError(f'"{unread[0]}" is in `hashed`, `fill` or `dtypes`, but not in `columns`; add it there')
    if not kinds:
        raise DataError("`columns` is empty; name some, or give None for all")
    with naming(paths[0]):
        return (
            groups,
            [Column(name, kind, name in hashed, fill.get(name), dtypes.get(name)) for name, kind in kinds.items()],
            marks,
        )
