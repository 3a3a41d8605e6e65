"""Text for a terminal."""

import re
import sys

from .settings import NO_COLOR

# In the order of their ANSI codes.
_COLORS = ("black", "red", "green", "yellow", "blue", "magenta", "cyan", "white")
_ESCAPE = r"\x1b\[[0-9;]*[A-Za-z]"


def colored(st: object, color: str | None, background: bool = False) -> str:
    """The text in one of the eight ANSI colours, which is bright if its name is in capitals."""
    if color is None or NO_COLOR:
        return str(st)
    if color.lower() not in _COLORS:
        raise ValueError(f"unknown colour {color!r}: use one of {', '.join(_COLORS)}")
    normal, bright = (40, 100) if background else (30, 90)
    return f"\x1b[{(bright if color.isupper() else normal) + _COLORS.index(color.lower())}m{st}\x1b[0m"


def colorize_float(x: float) -> str:
    """A ratio of times: green if it is a clear gain, red if a clear loss, and otherwise yellow."""
    is_gain, is_loss = x < 0.75, x > 1.15
    return colored(format(x, "7.2f") + "x", "red" if is_loss else "green" if is_gain else "yellow")


def ansistrip(s: str) -> str:
    """The text without its escape sequences."""
    return re.sub(_ESCAPE, "", s)


def ansilen(s: str) -> int:
    """The number of characters that show."""
    return len(ansistrip(s))


def ansipad(s: str, w: int) -> str:
    """With spaces after it, so that at least `w` characters show."""
    return s.ljust(w + len(s) - ansilen(s))


def word_wrap(x: str, wrap: int = 80) -> str:
    """With a line end after each `wrap` characters that show."""
    piece = re.compile(rf"(?:(?:{_ESCAPE})*+.){{1,{wrap}}}(?:(?:{_ESCAPE})+$)?")
    return "\n".join("\n".join(piece.findall(line)) or line for line in x.split("\n"))


def time_to_str(t: float, w: int = 8) -> str:
    """Seconds, in the largest unit of which they are more than ten."""
    scale, unit = (1, "s ") if t > 10 else (1e3, "ms") if t > 0.01 else (1e6, "us")
    return format(t * scale, f"{w}.2f") + unit


def size_to_str(s: int) -> str:
    """Bytes, in powers of 1,024."""
    power = sum(s >= 1024**each for each in (1, 2, 3))
    return f"{s / 1024**power:.2f} {'KMG'[power - 1]}B" if power else f"{s} B"


def pluralize(st: str, cnt: int) -> str:
    """A count and its noun."""
    return f"1 {st}" if cnt == 1 else f"{cnt} {st}s"


def stderr_log(msg: str) -> None:
    """Writes to standard error at once, with no line end."""
    sys.stderr.write(msg)
    sys.stderr.flush()
