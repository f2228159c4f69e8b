"""The pieces of any printed result: tables, wrapped lines and the health section."""

import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from gllvmjax.errors import counted, printable
from gllvmjax.health.check import N_VERDICTS, findings

_WIDTH = 100
_MOST_ROWS = 30


class Summary(str):
    """Text that shows as itself at a prompt. Printing escapes any character that stdout cannot encode."""

    def __str__(self) -> str:
        encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
        return self.encode(encoding, "backslashreplace").decode(encoding)

    __repr__ = __str__

    def as_text(self) -> str:
        return self[:]


def posterior_summary(
    heading: Iterable[str],
    shape: Sequence[int],
    prior_only: bool,
    tables: Mapping[str, pd.DataFrame],
    conf: float,
    health: pd.DataFrame,
) -> Summary:
    title = f"{'Prior' if prior_only else 'Posterior'} from {counted(shape[0], 'chain')} of {counted(shape[1], 'draw')}"
    sections = [[f"{title}: means, SDs and {conf:.0%} intervals", *heading]]
    for name, table in tables.items():
        first = table.columns.get_loc("estimate")
        values = table.iloc[:, first:-1].assign(
            pd=table["pd"].map("{:.3f}".format), ess=table["ess"].map("{:.0f}".format)
        )
        sections += [[name, *table_lines(values, table.iloc[:, :first], "its table")]] if len(table) else []
    sections.append([f"Health: {health['status'][0]}", *not_passed(health.iloc[1:])])
    return Summary("\n\n".join(map("\n".join, sections)))


def health_lines(health: pd.DataFrame) -> Iterator[str]:
    points, wald = health["status"].iloc[:N_VERDICTS]
    yield f"Health: point estimates {points}, Wald inference {wald}"
    yield from not_passed(health.iloc[N_VERDICTS:])


def not_passed(checks: pd.DataFrame) -> Iterator[str]:
    for check in findings(checks).itertuples():
        yield wrapped(f"{check.status} {check.component}: {check.message} {check.action}", "  ", "       ")


def table_lines(values: pd.DataFrame, labels: pd.DataFrame, whole: str, number: str = "{:#.4g}") -> Iterator[str]:
    def cell(value: object) -> str:
        return (
            str(value) if not isinstance(value, float) else "-" if np.isnan(value) else number.format(value).rstrip(".")
        )

    columns = []
    for table, justify in ((labels, str.ljust), (values, str.rjust)):
        for name, column in table.head(_MOST_ROWS).items():
            cells = [str(name), *map(cell if table is values else printable, column)]
            columns.append([justify(text, max(map(len, cells))) for text in cells])
    for row in zip(*columns, strict=True):
        yield ("  " + "  ".join(row)).rstrip()
    if len(values) > _MOST_ROWS:
        yield f"  ... and {len(values) - _MOST_ROWS:,} more, in {whole}"


def wrapped(text: str, first: str, rest: str) -> str:
    return textwrap.fill(text, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)
