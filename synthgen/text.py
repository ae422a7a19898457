"""Plain text: numbers, tables and file names."""

import re
from collections.abc import Sequence


def number(value: float | None, style: str = ".3f") -> str:
    return "undefined" if value is None else format(value, style)


def aligned(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def slug(name: str) -> str:
    """A short name that is safe for a file, whatever a user wrote."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", name).strip("-")[:60]
