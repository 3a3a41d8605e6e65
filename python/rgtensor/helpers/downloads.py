"""Files from the web, kept in the cache folder."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from .caching import cache_folder, replacing


def fetch(
    url: str | os.PathLike[str],
    name: str | os.PathLike[str] | None = None,
    subdir: str | None = None,
    gunzip: bool = False,
    allow_caching: bool = True,
    headers: Mapping[str, str] | None = None,
    sha256: str | None = None,
    extract: bool = False,
) -> Path:
    """The path of the URL's file, which is downloaded unless the cache has it. A path in place of a URL is returned.

    `name` is the file's name within the cache's `subdir`, or else a path of its own. `sha256` is checked on the file as
    it is kept, after `gunzip`. With `extract` the file is a tar archive, and the result a folder with its contents.
    A download that fails or is cut short raises `OSError`, and leaves the cache as it was.
    """
    if not isinstance(url, str) or "://" not in url:
        return Path(url)
    if isinstance(name, str) and name == Path(name).name:
        path = cache_folder() / "downloads" / (subdir or "") / (name + ".gunzip" * gunzip)
    else:
        path = Path(name) if name else cache_folder() / "downloads" / (subdir or "") / _name_for(url, gunzip)
    folder = path.with_name(f"{path.name}.extract")
    may_reuse = allow_caching and os.environ.get("DISABLE_HTTP_CACHE", "0") in ("", "0")
    if not (may_reuse and path.is_file() and _has_digest(path, sha256)):
        import shutil

        from .transfer import download

        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as draft:
            download(url, draft, headers or {}, gunzip)
            if not _has_digest(draft, sha256):
                raise OSError(f"cannot fetch {url}: the file's sha256 is not {sha256}")
            shutil.rmtree(folder, ignore_errors=True)
    if extract and not folder.is_dir():
        _extract(url, path, folder)
    return folder if extract else path


def _name_for(url: str, gunzip: bool) -> str:
    import hashlib

    return hashlib.sha256(url.encode()).hexdigest()[:32] + ".gunzip" * gunzip


def _has_digest(path: Path, sha256: str | None) -> bool:
    import hashlib

    if not sha256:
        return True
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == sha256.lower()


def _extract(url: str, path: Path, folder: Path) -> None:
    import tarfile
    import tempfile

    with tempfile.TemporaryDirectory(dir=path.parent, suffix=".partial") as scratch:
        draft = Path(scratch, "contents")
        draft.mkdir()
        try:
            with tarfile.open(path) as archive:
                archive.extractall(draft, filter="data")
        except (tarfile.TarError, EOFError) as error:
            raise ValueError(f"cannot extract {url}, which is kept as {path}: {error}") from None
        try:
            draft.rename(folder)
        except OSError:
            # Another process may have been quicker.
            if not folder.is_dir():
                raise
