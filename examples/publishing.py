"""Puts a program and one of the pages in `pages/` into a folder that any static server can serve."""

import shutil
from pathlib import Path

from rgtensor import Program

PAGES = Path(__file__).with_name("pages")


def publish(program: Program, folder: Path, page: str, *scripts: str) -> None:
    program.save_for_web(folder)
    shutil.copy(PAGES / page, folder / "index.html")
    for name in ("style.css", *scripts):
        shutil.copy(PAGES / name, folder)
    print(f"to open the page at http://localhost:8000, run: python -m http.server --directory {folder}")
