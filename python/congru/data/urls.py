"""Files in object storage, through pyarrow's file systems."""

import fnmatch
import functools
import itertools
import os
import re
from typing import Any

import pyarrow
import pyarrow.fs

from congru.data.errors import DataError


def is_url(path: str) -> bool:
    return "://" in path


@functools.cache
def _open_root(root: str, _process: int) -> tuple[Any, str]:
    """A forked child must not share its parent's connections."""
    files, path = pyarrow.fs.FileSystem.from_uri(root)
    if files.type_name == "s3":
        files = pyarrow.fs.S3FileSystem(
            region=files.region,
            endpoint_override=os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"),
            request_timeout=20,
            # The waits double, so 12 attempts take about a minute.
            retry_strategy=pyarrow.fs.AwsDefaultS3RetryStrategy(min(12, int(os.environ.get("AWS_MAX_ATTEMPTS", 12)))),
        )
    return files, path


def locate(url: str) -> tuple[Any, str]:
    """Its file system, and its path there. Only the bucket is parsed, so a key may have any character."""
    scheme, _, rest = url.partition("://")
    bucket, slash, key = rest.partition("/")
    if re.search(r"^[^@]*:[^@]*@|\?\w+=", rest):
        raise DataError(
            f"a {scheme}:// address may have no password and no options, since it is shown and logged; "
            "set variables such as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL"
        )
    files, path = _open_root(f"{scheme.lower()}://{bucket or '/'}", os.getpid())
    return files, path.rstrip("/") + slash + key


def _begins_with(parts: list[str], pattern: list[str]) -> bool:
    if pattern[:1] == ["**"]:
        return any(_begins_with(parts[skipped:], pattern[1:]) for skipped in range(len(parts) + 1))
    return not pattern or (
        bool(parts) and fnmatch.fnmatchcase(parts[0], pattern[0]) and _begins_with(parts[1:], pattern[1:])
    )


def files_at(url: str) -> list[str]:
    """Of a file, a folder or a pattern. Hidden ones are left out, as by `glob`."""
    try:
        files, path = locate(url := url.rstrip("/"))
        kind = files.get_file_info(path).type
        if kind == pyarrow.fs.FileType.File:
            return [url]
        parts = path.split("/")
        plain = (
            parts
            if kind == pyarrow.fs.FileType.Directory
            else list(itertools.takewhile(lambda part: not re.search(r"[*?[]", part), parts))
        )
        folder, pattern = "/".join(plain), parts[len(plain) :]
        listed = files.get_file_info(pyarrow.fs.FileSelector(folder, allow_not_found=True, recursive=True))
    except (pyarrow.ArrowException, OSError) as error:
        raise DataError(f"cannot read {url}: {str(error).strip()}") from None
    start = url[: len(url) - len(path) + len(folder)]
    below = [info.path[len(folder) + 1 :] for info in listed if info.is_file]
    return [f"{start}/{one}" for one in below if "/." not in "/" + one and _begins_with(one.split("/"), pattern)]
