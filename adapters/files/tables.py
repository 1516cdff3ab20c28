"""Text, workbooks, Parquet and Feather as one kind of thing: a table of cells."""

import io
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import fastexcel
import polars as pl

from adapters.errors import InputError
from adapters.files.cells import Row, is_data
from adapters.files.findings import Findings
from adapters.files.sources import Source
from adapters.files.text import HEAD_ROWS, as_delimited, count_lines, split_head, without_torn_line
from adapters.support.wording import listed

MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

Types = Mapping[int, type[pl.DataType]]  # by a column's position


@dataclass(frozen=True)
class Table:
    """Its columns are named by their position from "0", and "line" counts its rows."""

    name: str
    head: list[Row]  # the first rows, as text
    separator: str  # empty unless it is text
    content: Source | pl.DataFrame

    @property
    def place_prefix(self) -> str:
        return f"{self.name}, {'line' if self.separator else 'row'}"

    def place(self, line: int) -> str:
        return f"{self.place_prefix} {line}"

    def body(self, first_line: int, width: int, wanted: Types) -> pl.DataFrame:
        """Return the wanted columns, in their types if all their cells allow, and else as text.

        Text also gets "overflows", which is true where a row has a cell beyond the width.
        """
        if isinstance(self.content, pl.DataFrame):
            return self.content.filter(pl.col("line") >= first_line)
        try:
            return self._parse(self.content, first_line, width, wanted)
        except pl.exceptions.PolarsError:
            if wanted != (as_text := dict.fromkeys(wanted, pl.String)):
                return self.body(first_line, width, as_text)
            raise self._open_quote(self.content, first_line) from None

    def _parse(self, text: Source, first: int, width: int, wanted: Types) -> pl.DataFrame:
        quote = '"' if text.data.find(b'"') >= 0 else None
        frame = pl.scan_csv(
            text.path or bytes(text.data),
            glob=False,
            has_header=False,
            separator=self.separator,
            quote_char=quote,
            skip_lines=first - 1,
            schema={str(i): wanted.get(i, pl.String) for i in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
            extra_columns="ignore",
        )
        overflows = pl.col(str(width)).str.strip_chars() != ""
        cells = frame.select(*map(str, sorted(wanted)), overflows=overflows)
        body = cells.with_row_index("line", first).collect()
        if quote and len(body) < count_lines(text) - first + 1:
            raise self._open_quote(text, first)
        return body

    def _open_quote(self, text: Source, first_line: int) -> InputError:
        lines = islice(enumerate(io.BytesIO(text.data), start=1), first_line - 1, None)
        line = next((n for n, content in lines if content.count(b'"') % 2), first_line)
        return InputError(f"{self.place(line)}: a quotation mark is out of place. Remove it.")


def open_table(source: Source, sheet: str | None, findings: Findings) -> Table:
    try:
        if source.begins_with(*WORKBOOK_MARKS):
            return _workbook(source, sheet)
        if source.begins_with(b"PAR1"):
            return _typed(source.name, pl.scan_parquet(bytes(source.data)))
        if source.begins_with(b"ARROW1"):
            return _typed(source.name, pl.scan_ipc(bytes(source.data)))
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, fastexcel.FastExcelError) as e:
        cause = str(e).partition("\n")[0]
        raise InputError(f"{source.name} is damaged ({cause}). Export it again.") from None
    return _text(source, findings)


def _check_size(name: str, rows: int, columns: int) -> None:
    if rows > MAX_ROWS or columns > MAX_COLUMNS:
        raise InputError(
            f"{name} goes past the limit of {MAX_ROWS:,} rows or {MAX_COLUMNS:,} columns. "
            "Keep fewer years or instruments in it."
        )


def _typed(name: str, scan: pl.LazyFrame) -> Table:
    schema = scan.collect_schema()
    names = [each for each, kind in schema.items() if not kind.is_nested() and kind != pl.Binary]
    _check_size(name, scan.select(pl.len()).collect().item(), len(names))
    frame = _numbered(scan.select(pl.selectors.by_name(names)).collect())
    return Table(name, [Row(0, names), *_head(frame)], "", frame)


def _numbered(frame: pl.DataFrame) -> pl.DataFrame:
    frame.columns = [str(position) for position in range(frame.width)]
    return frame.with_row_index("line", 1)


def _head(frame: pl.DataFrame) -> list[Row]:
    texts = frame.head(HEAD_ROWS).with_columns(pl.selectors.duration().cast(pl.Int64))
    rows = texts.cast(pl.String).fill_null("").rows()
    return [Row(int(line), [cell.strip() for cell in cells]) for line, *cells in rows]


def _workbook(source: Source, wanted: str | None) -> Table:
    book = fastexcel.read_excel(bytes(source.data))
    names = [name for name in book.sheet_names if wanted in (None, name)]
    sheets = {name: _sheet(book, name) for name in names}
    filled = [name for name in names if sum(is_data(row.cells) for row in _head(sheets[name])) > 1]
    if len(filled) > 1 or not names:
        raise InputError(
            f"{source.name} has the sheets {listed(filled or book.sheet_names)}. "
            "Choose one with --sheet NAME."
        )
    frame = sheets[(filled or names)[0]]
    _check_size(source.name, frame.height, frame.width)
    return Table(source.name, _head(frame), "", frame)


def _sheet(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    texts = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars()
    numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
    # As text, a numeric cell is cut to nine decimals, which is too few for a cheap coin.
    exact = (
        pl.when(text.cast(pl.Float64, strict=False) != number).then(number.cast(pl.String))
        .otherwise(text).alias(text.name)
        for text, number in zip(texts, numbers, strict=True)
    )  # fmt: skip
    return _numbered(texts.with_columns(exact))


def _text(source: Source, findings: Findings) -> Table:
    source, separator = as_delimited(source)
    head = split_head(source.data, separator)
    _check_size(source.name, count_lines(source), max((len(row.cells) for row in head), default=0))
    return Table(source.name, head, separator, without_torn_line(source, separator, findings))
