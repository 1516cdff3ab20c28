"""A real SQLite journal in memory, which can fill up and which outlives a killed process."""

import sqlite3
from functools import cache
from importlib.resources import files


@cache
def _blank():
    connection = sqlite3.connect(":memory:")
    connection.execute("PRAGMA page_size = 512")  # so that most writes need a new page
    connection.executescript(files("service.journal").joinpath("schema.sql").read_text())
    return connection


def _copy(connection):
    copy = sqlite3.connect(":memory:")
    connection.backup(copy)
    return copy


class Disk:
    def __init__(self):
        self.connection = _copy(_blank())
        self.has_failed = False  # in this process's life
        self._limit = None

    @property
    def is_full(self):
        return self._limit is not None

    def fill(self, every_write_fails=True):
        """Else a write fails only where it needs another page."""
        self.free()
        self._limit = "query_only = ON" if every_write_fails else "max_page_count = 1"
        self.connection.execute(f"PRAGMA {self._limit}")
        self.has_failed = True

    def free(self):
        self._limit = None
        self.connection.execute("PRAGMA query_only = OFF")
        self.connection.execute("PRAGMA max_page_count = 1000000")

    def reopen(self):
        """Keep what was committed, out of reach of the process that had it open."""
        self.connection.rollback()
        self.connection, self.has_failed = _copy(self.connection), self.is_full
        if self._limit:
            self.connection.execute(f"PRAGMA {self._limit}")

    def has(self, order_id):
        row = self.connection.execute("SELECT 1 FROM orders WHERE id = ?", (order_id,)).fetchone()
        return bool(row) and not self.connection.in_transaction
