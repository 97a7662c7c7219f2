"""Plain columns. A rich table takes minutes over a million rows, and cuts cells to fit the terminal."""

from collections.abc import Iterator, Sequence

from fleet.logs import printable


def columns(header: Sequence[str], rows: Sequence[Sequence[object]], words: int = 1) -> Iterator[str]:
    """The lines of a table of names and their figures, and an empty one. Nothing if there are no rows.

    The first `words` columns are flush left.
    """
    if not rows:
        return
    cells = [header, *([printable(str(value)) for value in row] for row in rows)]
    widths = [min(max(map(len, column)), 63) for column in zip(*cells, strict=True)]
    for row in cells:
        left, right = map(str.ljust, row[:words], widths), map(str.rjust, row[words:], widths[words:])
        yield "  ".join([*left, *right]).rstrip()
    yield ""


def bar(share: float, width: int = 20) -> str:
    filled = round(min(max(share, 0), 1) * width)
    return "█" * filled + "░" * (width - filled)
