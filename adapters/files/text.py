"""Bytes as delimited UTF-8 text. A file that is so already is never copied."""

import csv
import io
import mmap
import re
from itertools import islice

import numpy as np
import polars as pl

from adapters.errors import InputError
from adapters.files.cells import Row, is_data
from adapters.files.findings import Findings
from adapters.files.sources import Source

HEAD_ROWS = 200
_HEAD_BYTES = 2**20
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "gb18030", "big5", "cp1252"]
_MARKUP = rb"(?i)\s*(\{|\[\s*[\[{]|<(\?xml|!doctype|html|table))"
# A spreadsheet that expects another separator saves each line as one quoted cell.
_QUOTED_LINES = rb'("([^"\n]|"")*"\r?\n){5}'


def as_delimited(source: Source) -> tuple[Source, str]:
    """Return the text with line feeds and one separator between cells, and that separator."""
    source = _as_utf8(source)
    if source.data.find(b"\r") >= 0 and re.search(rb"\r(?!\n)", source.data):
        source = Source(source.name, re.sub(rb"\r{1,2}\n|\r", b"\n", source.data))
    if re.match(_MARKUP, source.data):
        raise InputError(f"{source.name} is JSON, XML or a web page. Export it again as CSV.")
    if re.match(_QUOTED_LINES, source.data):
        unquoted = re.sub(rb'(?m)^"|"\r?$', b"", source.data)
        source = Source(source.name, unquoted.replace(b'""', b'"'))
    separator = _separator(source.data[:_HEAD_BYTES])
    if separator != " ":
        return source, separator
    unindented = re.sub(rb"(?m)^[ \t]+", b"", source.data)
    return Source(source.name, re.sub(rb"[ \t]+", b"\t", unindented)), "\t"


def _as_utf8(source: Source) -> Source:
    if np.frombuffer(source.data, np.int8).min(initial=1) > 0:  # ASCII
        return source
    import charset_normalizer

    # Tables of figures look like noise to it, so no reading is ruled out for that alone.
    readings = charset_normalizer.from_bytes(
        bytes(source.data), cp_isolation=_ENCODINGS, threshold=1
    )
    text = str(readings.best() or "\0")
    if "\0" in text:
        raise InputError(
            f"{source.name} is not text, a workbook, Parquet, Feather, gzip or zip. "
            "Export it again as CSV."
        )
    return Source(source.name, text.removeprefix("\ufeff").encode())


def _separator(head: bytes) -> str:
    def score(separator: str) -> float:
        rows = sum(is_data(row.cells) for row in split_head(head, separator))
        return rows / 2 if separator == " " else rows  # spaces also occur inside cells

    return max((each for each in "\t;|, " if each.encode() in head), key=score, default=",")


def split_head(text: bytes | mmap.mmap, separator: str) -> list[Row]:
    lines = islice(io.BytesIO(text[:_HEAD_BYTES]), HEAD_ROWS)
    texts = (line.decode(errors="ignore") for line in lines)
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, [cell.strip() for cell in cells]))
            line = reader.line_num + 1
    except csv.Error:  # a cell too long for any price table ends the head
        pass
    return rows


def count_lines(source: Source) -> int:
    lines = pl.scan_csv(
        source.path or bytes(source.data),
        glob=False,
        has_header=False,
        quote_char=None,
        schema={"": pl.String},
        raise_if_empty=False,
    )
    return int(lines.select(pl.len()).collect().item())


def without_torn_line(source: Source, separator: str, findings: Findings) -> Source:
    """Drop a last line that a broken download cut short, since its last number may be cut too."""
    *_, before, last = [b"", *source.data[-_HEAD_BYTES:].rsplit(b"\n", 2)]
    torn, whole = (split_head(line, separator) for line in (last, before))
    if torn and whole and is_data(torn[0].cells) and len(torn[0].cells) < len(whole[0].cells):
        findings.drop("the last line is cut short", 1)
        return Source(source.name, source.data[: -len(last)])
    return source
