"""Plain text: numbers, tables and file names."""

import re
from collections.abc import Sequence


def number(value: float | None, style: str = ".3f") -> str:
    return "undefined" if value is None else format(value, style)


def with_interval(value: float | None, interval: Sequence[float] | None, style: str = ".3f") -> str:
    return number(value, style) + (f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else "")


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def first_few(items: Sequence[str], most: int = 8, separator: str = ", ") -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return separator.join(items[:most]) + rest


def first_line(error: BaseException) -> str:
    """Another library's error, short enough to quote in one of ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return " ".join(lines[:2] if lines[0].endswith(":") else lines[:1])[:200]


def printable(text: str) -> str:
    """With an escape for each byte of a file's name that is not UTF-8, such as a Latin-1 letter."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")


def slug(name: str) -> str:
    """A short name that is safe for a file, whatever a user wrote."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
