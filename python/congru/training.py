"""Trains and scores the built-in models, as `congru train` and `congru eval` do."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from congru import _frames, _program

Data = Any  # A file, a list of files, or a DataFrame.


@dataclasses.dataclass(frozen=True)
class Run(os.PathLike[str]):
    """A finished run. It can be given wherever a run folder is wanted."""

    folder: Path
    scores: dict[str, dict[str, Any]]  # By split, "valid" or "test", the scores of the model that was kept.

    def __fspath__(self) -> str:
        return str(self.folder)


def train(
    data: Data,
    kind: str | None = None,
    out: str | os.PathLike[str] | None = None,
    settings: Mapping[str, Any] | None = None,
    *,
    workers: int | None = None,
    servers: int | None = None,
    device: str | None = None,
    start_from: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Run:
    """Trains on data or on a job file. The same call again resumes.

    `settings` are job keys, such as {"train.epochs": 3}. The run folder is `out`, or else runs/NAME, after the first
    file. "data.valid" and "data.test" may be DataFrames too.
    """
    if out is None and _frames.is_frame(data):
        raise ValueError("the run folder cannot be named after a DataFrame; pass a folder as `out`")
    folder = Path(out) if out is not None else Path("runs", Path(_paths(data)[0].removesuffix(".gz")).stem)
    keys = {
        "model.kind": kind,
        "model.from": start_from,
        "cluster.workers": workers,
        "cluster.servers": servers,
        "cluster.device": device,
    }
    given = {**{key: value for key, value in keys.items() if value is not None}, **_naming_columns(data, settings)}
    with contextlib.ExitStack() as frames:
        for key in ("data.valid", "data.test"):
            if _frames.is_frame(given.get(key)):
                given[key] = _files(given[key], frames, f"{key.removeprefix('data.')} DataFrame")
        _program.run(["train", *_files(data, frames), f"--out={folder}", *_flags(given)], quiet)
    return Run(folder, _final_scores(folder))


def evaluate(
    run: str | os.PathLike[str],
    data: Data,
    settings: Mapping[str, Any] | None = None,
    *,
    at: Sequence[int] | int = (),
    exclude_seen: bool = False,
    last: bool = False,
    quiet: bool = False,
) -> dict[str, Any]:
    """The fields of `congru eval --json`. `at`, `exclude_seen` and `last` are for a recommender."""
    flags = [f"--at={cutoff}" for cutoff in ([at] if isinstance(at, int) else at)]
    flags += ["--exclude-seen"] * exclude_seen + ["--last"] * last + _flags(_naming_columns(data, settings))
    with contextlib.ExitStack() as frames:
        scores: dict[str, Any] = json.loads(
            _program.run(["eval", os.path.abspath(run), *_files(data, frames), "--json", *flags], quiet)
        )
    return scores


def _files(data: Data, frames: contextlib.ExitStack, name: str = "DataFrame") -> list[str]:
    return [frames.enter_context(_frames.as_file(data, name))] if _frames.is_frame(data) else _paths(data)


def _paths(data: Data) -> list[str]:
    files = [data] if isinstance(data, str | os.PathLike) else list(data)
    if not files:
        raise _program.UsageError("the list of files is empty")
    return [os.path.abspath(file) for file in files]


def _naming_columns(data: Data, settings: Mapping[str, Any] | None) -> dict[str, Any]:
    """In a job, a number counts the columns from 1. But where a DataFrame's columns are numbers, it is a name."""

    def named(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {role: named(column) for role, column in value.items()}
        if isinstance(value, list | tuple):
            return [named(column) for column in value]
        return str(value) if hasattr(data, "iloc") and value in list(getattr(data, "columns", ())) else value

    return {key: named(value) if key.startswith("data.columns") else value for key, value in (settings or {}).items()}


def _flags(settings: Mapping[str, Any]) -> list[str]:
    return [f"--set={key}={_toml(value)}" for key, value in settings.items()]


def _toml(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(entry)}" for key, entry in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_toml, value)) + "]"
    if value is None or isinstance(value, os.PathLike):
        value = "none" if value is None else os.fspath(value)
    # NumPy's numbers become Python's.
    return json.dumps(value, ensure_ascii=False, default=lambda number: number.item())


def _final_scores(folder: Path) -> dict[str, dict[str, Any]]:
    import safetensors

    with safetensors.safe_open(folder / "model.safetensors", "numpy") as weights:
        step = int(weights.metadata()["step"])
    with (folder / "metrics.jsonl").open(encoding="utf-8") as lines:
        events = (json.loads(line) for line in lines if line.startswith('{"event":"eval"'))
        return {event["split"]: event for event in events if event["step"] == step}
