"""The contents of a file, an archive or a folder, within the size limit."""

import gzip
import io
import mmap
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

from adapters.catalogue import SPECIFICATION_SUFFIX
from adapters.errors import InputError
from adapters.files.findings import Findings
from adapters.support.wording import quoted

MAX_BYTES = 2 * 2**30
_CHUNK_BYTES = 2**18
_GZIP, _ZIP = b"\x1f\x8b", b"PK\x03\x04"
_WORKBOOK_PARTS = {"xl/workbook.xml", "xl/workbook.bin", "content.xml"}
_SUFFIXES = {".csv", ".tsv", ".txt", ".dat", ".prn", ".gz", ".zip", ".xlsx", ".xls", ".ods"}
_SUFFIXES |= {".parquet", ".pq", ".feather", ".arrow", ".ipc", ".json"}
_MAX_CELLS = 50_000_000
_MAX_NESTING = 2
_DAMAGE = (EOFError, RuntimeError, ValueError, gzip.BadGzipFile, zipfile.BadZipFile, zlib.error)


class Source(NamedTuple):
    name: str
    data: bytes | mmap.mmap
    path: Path | None = None  # where the same bytes lie, so that polars needs no copy of them

    def begins_with(self, *marks: bytes) -> bool:
        return self.data[:8].startswith(marks)


@dataclass
class _Allowance:
    left_bytes: int = MAX_BYTES  # for all the files of one read together

    def check(self, name: str, size_bytes: int, *, spend: bool = False) -> None:
        if size_bytes > self.left_bytes:
            raise InputError(
                f"{name} goes past the limit of {MAX_BYTES // 2**30} GiB, unpacked. "
                "Keep fewer years or instruments in it."
            )
        self.left_bytes -= size_bytes * spend


def read_sources(path: Path, findings: Findings) -> Iterator[Source]:
    allowance = _Allowance()
    try:
        files = _folder_files(path, findings) if path.is_dir() else [path]
        allowance.check(str(path), sum(file.stat().st_size for file in files))
        for file in files:
            yield from _unpack(_open(file), allowance, findings, depth=0)
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path}: {error.strerror}. Check the path."
        ) from None


def _open(file: Path) -> Source:
    with file.open("rb") as stream:
        if not file.is_file():  # a pipe has no size to ask for
            return Source(str(file), stream.read(MAX_BYTES + 1))
        if file.stat().st_size < _CHUNK_BYTES:
            return Source(str(file), stream.read())
        mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return Source(str(file), mapped, file.absolute())


def _folder_files(folder: Path, findings: Findings) -> list[Path]:
    names = [str(file.relative_to(folder)) for file in folder.rglob("*") if file.is_file()]
    return [folder / name for name in _price_files(str(folder), names, findings)]


def _price_files(holder: str, names: list[str], findings: Findings) -> list[str]:
    chosen = []
    for name in sorted(names):
        path = PurePath(name.lower())
        is_hidden = any(part.startswith((".", "~$", "__macosx")) for part in path.parts)
        if is_hidden or name.endswith(SPECIFICATION_SUFFIX):
            continue
        if path.suffix in _SUFFIXES and path.stem not in ("readme", "license"):
            chosen.append(name)
        else:
            findings.note(f"Skipped {quoted(name)}, which is not named like a price file.")
    if not chosen:
        raise InputError(f"{holder} holds no price file ({', '.join(sorted(_SUFFIXES))}).")
    return chosen


def _unpack(
    source: Source, allowance: _Allowance, findings: Findings, depth: int
) -> Iterator[Source]:
    if not source.begins_with(_GZIP, _ZIP):
        allowance.check(source.name, len(source.data), spend=True)
        yield source
        return
    if depth > _MAX_NESTING:
        raise InputError(f"{source.name} lies in too many archives. Unpack the outer ones.")
    try:
        if source.begins_with(_GZIP):
            yield from _unpack(_gunzip(source, allowance), allowance, findings, depth + 1)
        else:
            yield from _unzip(source, allowance, findings, depth)
    except _DAMAGE as error:
        raise InputError(f"Cannot unpack {source.name}: {error}. Fetch it again.") from None


def _gunzip(source: Source, allowance: _Allowance) -> Source:
    # The size that gzip states wraps at 4 GiB and covers one member, so measure before keeping.
    with gzip.open(io.BytesIO(source.data)) as stream:
        while stream.read(_CHUNK_BYTES):
            allowance.check(source.name, stream.tell())
    return Source(source.name, gzip.decompress(source.data))


def _unzip(
    source: Source, allowance: _Allowance, findings: Findings, depth: int
) -> Iterator[Source]:
    with zipfile.ZipFile(io.BytesIO(source.data)) as archive:
        sizes = {entry.filename: entry.file_size for entry in archive.infolist()}
        if _WORKBOOK_PARTS & sizes.keys():
            allowance.check(source.name, sum(sizes.values()), spend=True)
            _check_sheets(source.name, archive)
            yield source
            return
        allowance.check(source.name, sum(sizes.values()))
        names = [name for name in sizes if not name.endswith("/")]
        for name in names if len(names) == 1 else _price_files(source.name, names, findings):
            with archive.open(name) as stream:
                member = Source(f"{source.name}/{name}", stream.read(sizes[name]))
            yield from _unpack(member, allowance, findings, depth + 1)


def _check_sheets(name: str, book: zipfile.ZipFile) -> None:
    """A sheet is loaded with all its empty cells, so one stray cell far out could fill memory."""
    for part in (part for part in book.namelist() if part.startswith("xl/worksheets/")):
        with book.open(part) as sheet:
            corner = re.search(rb'dimension ref="\w+:([A-Z]{1,3})(\d{1,7})"', sheet.read(4096))
        if corner:
            columns = sum((letter - 64) * 26**n for n, letter in enumerate(corner[1][::-1]))
            if columns * int(corner[2]) > _MAX_CELLS:
                raise InputError(
                    f"{name} reaches cell {(corner[1] + corner[2]).decode()}, past the limit of "
                    f"{_MAX_CELLS:,} cells. Delete the unused rows and columns, or save it as CSV."
                )
