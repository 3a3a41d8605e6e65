"""One download. Only `fetch` imports this, when it must, since the web's modules would slow every program's start."""

from __future__ import annotations

import gzip
import http.client
import shutil
import urllib.parse
import urllib.request
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .progress import tqdm

_SILENCE_SECONDS = 30


class _Redirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, req: urllib.request.Request, *others: Any) -> urllib.request.Request | None:
        """Credentials are only for the server that they were given for."""
        following = super().redirect_request(req, *others)
        if following and urllib.parse.urlsplit(following.full_url)[:2] != urllib.parse.urlsplit(req.full_url)[:2]:
            following.remove_header("Authorization")
            following.remove_header("Cookie")
        return following


class _Body:
    """urllib takes a closed connection for the end, whatever length was promised."""

    def __init__(self, response: Any, bar: tqdm, length: int | None) -> None:
        self.response, self.bar, self.length, self.received = response, bar, length, 0

    def read(self, count: int) -> bytes:
        piece: bytes = self.response.read(count)
        self.received += len(piece)
        self.bar.update(len(piece))
        if not piece and self.received < (self.length or 0):
            raise EOFError(f"{self.received:,} of {self.length:,} bytes came")
        return piece


def download(url: str, into: Path, headers: Mapping[str, str], gunzip: bool) -> None:
    label = urllib.parse.urlsplit(url).path.rpartition("/")[2]
    escaped = urllib.parse.quote(url, safe="%/:?#[]@!$&'()*+,;=")
    request = urllib.request.Request(escaped, headers={"User-Agent": "rgtensor", **headers})
    try:
        with urllib.request.build_opener(_Redirects).open(request, timeout=_SILENCE_SECONDS) as response:
            length = getattr(response, "length", None)
            with open(into, "wb") as file, tqdm(desc=label, total=length, unit="B", unit_scale=True) as bar:
                body: Any = _Body(response, bar, length)
                # Some servers call a .gz file's own compression an encoding.
                is_encoded = response.headers.get("Content-Encoding") == "gzip" and not label.endswith("gz")
                shutil.copyfileobj(gzip.GzipFile(fileobj=body) if gunzip or is_encoded else body, file)
    except (EOFError, http.client.IncompleteRead) as error:
        raise OSError(f"cannot fetch {url}: the download was cut short: {error}") from None
    except (OSError, http.client.HTTPException, zlib.error) as error:
        raise OSError(f"cannot fetch {url}: {error}") from error
