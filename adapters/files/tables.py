"""Text, workbooks, Parquet and Feather as one kind of thing: a table of cells."""

import csv
import io
import re
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

import charset_normalizer
import fastexcel
import polars as pl

from adapters.errors import InputError
from adapters.files.cells import Row, is_data
from adapters.files.findings import Findings, listed
from adapters.files.sources import Source

MAX_ROWS = 50_000_000
MAX_COLUMNS = 2_000
_HEAD_ROWS, _HEAD_BYTES = 200, 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "gb18030", "big5", "cp1252"]
_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


@dataclass(frozen=True)
class Table:
    """Its columns are named by their position from "0", and "line" counts its rows."""

    name: str
    head: list[Row]  # the first rows, as text
    separator: str  # empty unless it is text
    content: bytes | pl.DataFrame

    @property
    def place_prefix(self) -> str:
        return f"{self.name}, {'line' if self.separator else 'row'}"

    def place(self, line: int) -> str:
        return f"{self.place_prefix} {line}"

    def body(
        self, first_line: int, width: int, wanted: Collection[int], floats: Collection[int]
    ) -> pl.DataFrame:
        """Return the wanted columns. Those in `floats` come parsed if all their cells allow."""
        if isinstance(self.content, pl.DataFrame):
            return self.content.filter(pl.col("line") >= first_line)
        try:
            return self._parse(self.content, first_line, width, wanted, floats)
        except pl.exceptions.PolarsError:
            if floats:
                return self.body(first_line, width, wanted, ())
            raise self._open_quote(self.content, first_line) from None

    def _parse(
        self, text: bytes, first: int, width: int, wanted: Collection[int], floats: Collection[int]
    ) -> pl.DataFrame:
        quote = '"' if b'"' in text else None
        frame = pl.scan_csv(
            text,
            has_header=False,
            separator=self.separator,
            quote_char=quote,
            skip_lines=first - 1,
            schema={str(i): pl.Float64 if i in floats else pl.String for i in range(width + 1)},
            truncate_ragged_lines=True,
            missing_columns="insert",
        )
        body = frame.select(str(i) for i in sorted({*wanted, width})).collect()
        if quote and len(body) < _count_lines(text) - first + 1:
            raise self._open_quote(text, first)
        return body.rename({str(width): "overflow"}).with_row_index("line", first)

    def _open_quote(self, text: bytes, first_line: int) -> InputError:
        lines = islice(enumerate(io.BytesIO(text), start=1), first_line - 1, None)
        line = next((n for n, content in lines if content.count(b'"') % 2), first_line)
        return InputError(f"{self.place(line)}: a quotation mark is out of place. Remove it.")


def open_table(source: Source, sheet: str | None, findings: Findings) -> Table:
    try:
        if source.data.startswith(_WORKBOOKS):
            return _workbook(source, sheet)
        if source.data.startswith(b"PAR1"):
            return _typed(source.name, pl.scan_parquet(source.data))
        if source.data.startswith(b"ARROW1"):
            return _typed(source.name, pl.scan_ipc(source.data))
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
    texts = frame.head(_HEAD_ROWS).with_columns(pl.selectors.duration().cast(pl.Int64))
    rows = texts.cast(pl.String).fill_null("").rows()
    return [Row(int(line), [cell.strip() for cell in cells]) for line, *cells in rows]


def _workbook(source: Source, wanted: str | None) -> Table:
    book = fastexcel.read_excel(source.data)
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
    text = _as_utf8(source)
    if b"\r" in text and (b"\n" not in text or re.search(rb"\r(?!\n)", text)):
        text = text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    separator = _separator(text)
    if separator == " ":
        text, separator = re.sub(rb"[ \t]+", b"\t", re.sub(rb"(?m)^[ \t]+", b"", text)), "\t"
    head = _split_head(text, separator)
    _check_size(source.name, _count_lines(text), max((len(row.cells) for row in head), default=0))
    return Table(source.name, head, separator, _without_torn_line(text, separator, findings))


def _as_utf8(source: Source) -> bytes:
    if source.data.isascii() and b"\0" not in source.data:
        return source.data
    match = charset_normalizer.from_bytes(source.data, cp_isolation=_ENCODINGS, threshold=1).best()
    if match is None or "\0" in str(match):
        raise InputError(
            f"{source.name} is not text, a workbook, Parquet, Feather, gzip or zip. "
            "Export it again as CSV."
        )
    return str(match).removeprefix("\ufeff").encode()


def _count_lines(text: bytes) -> int:
    lines = pl.scan_csv(
        text, has_header=False, quote_char=None, schema={"": pl.String}, raise_if_empty=False
    )
    return int(lines.select(pl.len()).collect().item())


def _separator(text: bytes) -> str:
    def score(separator: str) -> float:
        rows = sum(is_data(row.cells) for row in _split_head(text, separator))
        return rows / 2 if separator == " " else rows  # spaces also occur inside cells

    present = [separator for separator in "\t;|, " if separator.encode() in text[:_HEAD_BYTES]]
    return max(present, key=score, default=",")


def _split_head(text: bytes, separator: str) -> list[Row]:
    lines = [
        line.decode(errors="ignore") for line in islice(io.BytesIO(text[:_HEAD_BYTES]), _HEAD_ROWS)
    ]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error:  # a cell too long for any price table ends the head
        pass
    return rows


def _without_torn_line(text: bytes, separator: str, findings: Findings) -> bytes:
    """Drop a last line that a broken download cut short, since its last number may be cut too."""
    *_, before, last = [b"", *text[-_HEAD_BYTES:].rsplit(b"\n", 2)]
    cells, whole = (_split_head(line, separator) for line in (last, before))
    if cells and whole and is_data(cells[0].cells) and len(cells[0].cells) < len(whole[0].cells):
        findings.drop("the last line is cut short", 1)
        return text[: -len(last)]
    return text
