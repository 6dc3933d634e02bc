"""What was said in every session, in SQLite's FTS5. Blocking, and for one thread.

It is a file of its own that holds nothing but what the logs have, so it never delays a turn's writes and can be
thrown away.
"""

import contextlib
import itertools
import os
import sqlite3
import unicodedata
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import msgspec
import structlog

from cache.log import LogError, Position, Record
from cache.reader import LogFile
from hotbed.content.words import snippet, spaced
from hotbed.protocol.records import Answer, AssistantMessage, UserMessage, WaitingCall, text_of
from hotbed.settings.home import Home

log = structlog.get_logger()
# An entry is deleted by giving its words again, so the rules that made them must not have changed.
_VERSION = 2000 + int(unicodedata.unidata_version.partition(".")[0])
_SCHEMA = f"""
BEGIN;
CREATE TABLE logs (
    number INTEGER PRIMARY KEY, session_id TEXT UNIQUE, created_at TEXT, end_offset INT, end_seq INT
);
CREATE TABLE messages (id INTEGER PRIMARY KEY, log INT, text TEXT);
CREATE INDEX log_messages ON messages (log);
CREATE VIRTUAL TABLE words USING fts5 (
    said, log, content = '', columnsize = 0, tokenize = "unicode61 remove_diacritics 2 categories 'L* N* Co So'"
);
PRAGMA user_version = {_VERSION};
COMMIT;
"""
_SPOKEN = frozenset({"user", "assistant", "waiting_call", "answer"})
_decode = msgspec.json.Decoder(UserMessage | AssistantMessage | WaitingCall | Answer).decode
_COUNTED = 1000  # matches, which is enough to tell a rare term from a common one
_BATCH = 64  # sessions that are checked for another term at once
_QUICK_TO_REWRITE_BYTES = 8 << 20


class SearchMatch(NamedTuple):
    session_id: str
    snippet: str


class _Candidate(NamedTuple):
    log: int
    session_id: str
    message: int  # its latest with the term


class SearchIndex:
    """Any method may raise sqlite3.Error."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._has_removed_words = False
        self._db = self._connect()
        if self._db.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
            self._db.close()
            discard_index(home)
            self._db = self._connect()
            self._db.executescript(_SCHEMA)

    def close(self) -> None:
        self._db.close()

    def log_ends(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT session_id, end_offset FROM logs"))

    def update(self, session_ids: Iterable[str]) -> None:
        """Read what those logs have gained. One that is gone leaves the index."""
        with self._db:
            for session_id in session_ids:
                try:
                    with open(path := self._home.session_log(session_id), "rb") as file:
                        self._read(session_id, LogFile(path, file))
                except FileNotFoundError:
                    self._forget(session_id)
                except (OSError, LogError) as error:
                    log.warning("log_not_searchable", session_id=session_id, error=str(error))
        if os.path.getsize(self._home.search_index) < _QUICK_TO_REWRITE_BYTES:
            self.purge()

    def purge(self) -> None:
        """FTS5 only marks the words of a removed session. This takes them out of the file."""
        if self._has_removed_words:
            with self._db:
                self._db.execute("INSERT INTO words (words) VALUES ('optimize')")
            self._has_removed_words = False

    def find(self, terms: list[str], among: set[str] | None, skip: int, limit: int) -> list[SearchMatch]:
        """The sessions that have every term, by how recently the rarest of them was said."""
        rarest, *others = sorted(terms, key=self._frequency) if len(terms) > 1 else terms
        found: list[_Candidate] = []
        with contextlib.closing(self._candidates(rarest, among)) as candidates:
            while len(found) < skip + limit and (batch := list(itertools.islice(candidates, _BATCH))):
                for term in others:
                    batch = self._having(term, batch)
                found += batch
        page = found[skip : skip + limit]
        return [SearchMatch(each.session_id, snippet(self._text(each.message), rarest)) for each in page]

    def _connect(self) -> sqlite3.Connection:
        """With no write-ahead log, in which a removed session's text would stay."""
        connection = sqlite3.connect(self._home.search_index)
        connection.executescript(
            "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE; "
            "PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON"
        )
        return connection

    def _frequency(self, term: str) -> int:
        query = "SELECT count(*) FROM (SELECT 1 FROM words WHERE words MATCH ? LIMIT ?)"
        return int(self._db.execute(query, (_phrase(term), _COUNTED)).fetchone()[0])

    def _candidates(self, term: str, among: set[str] | None) -> Generator[_Candidate, None, None]:
        """Latest first, and read only as far as they are wanted."""
        query = (
            "SELECT number, session_id, words.rowid FROM words "
            "CROSS JOIN messages ON messages.id = words.rowid CROSS JOIN logs ON number = messages.log "
            "WHERE words MATCH ? ORDER BY words.rowid DESC"
        )
        seen: set[int] = set()
        with contextlib.closing(self._db.execute(query, (_phrase(term),))) as rows:
            for number, session_id, message in rows:
                if number not in seen and (among is None or session_id in among):
                    seen.add(number)
                    yield _Candidate(number, session_id, message)

    def _having(self, term: str, candidates: list[_Candidate]) -> list[_Candidate]:
        if not candidates:
            return []
        logs = " OR ".join(str(candidate.log) for candidate in candidates)
        query = "SELECT messages.log FROM words CROSS JOIN messages ON id = words.rowid WHERE words MATCH ?"
        having = {row[0] for row in self._db.execute(query, (f"log : ({logs}) AND {_phrase(term)}",))}
        return [candidate for candidate in candidates if candidate.log in having]

    def _text(self, message: int) -> str:
        return str(self._db.execute("SELECT text FROM messages WHERE id = ?", (message,)).fetchone()[0])

    def _read(self, session_id: str, file: LogFile) -> None:
        query = "SELECT number, created_at, end_offset, end_seq FROM logs WHERE session_id = ?"
        known, created_at = self._db.execute(query, (session_id,)).fetchone(), file.header.get("created_at")
        if known and known[1] == created_at and file.is_boundary(Position(*known[2:])):
            number, end = known[0], Position(*known[2:])
        else:  # new, repaired or replaced
            self._forget(session_id)
            adding = "INSERT INTO logs (session_id, created_at) VALUES (?, ?)"
            number = self._db.execute(adding, (session_id, created_at)).lastrowid
            end = file.first
        with contextlib.suppress(OSError, LogError):  # what lies before any damage can still be found
            for frame in file.frames(end):
                for text in _texts(frame.records):
                    added = self._db.execute("INSERT INTO messages (log, text) VALUES (?, ?)", (number, text))
                    entry = added.lastrowid, spaced(text), number
                    self._db.execute("INSERT INTO words (rowid, said, log) VALUES (?, ?, ?)", entry)
                end = frame.end
        reached = end.offset, end.seq, number
        self._db.execute("UPDATE logs SET end_offset = ?, end_seq = ? WHERE number = ?", reached)

    def _forget(self, session_id: str) -> None:
        known = self._db.execute("SELECT number FROM logs WHERE session_id = ?", (session_id,)).fetchone()
        if known is None:
            return
        deleting = "INSERT INTO words (words, rowid, said, log) VALUES ('delete', ?, ?, ?)"
        for message, text in self._db.execute("SELECT id, text FROM messages WHERE log = ?", known):
            self._db.execute(deleting, (message, spaced(text), *known))
        self._db.execute("DELETE FROM messages WHERE log = ?", known)
        self._db.execute("DELETE FROM logs WHERE number = ?", known)
        self._has_removed_words = True


def discard_index(home: Home) -> None:
    for path in (f"{home.search_index}-journal", home.search_index):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _phrase(term: str) -> str:
    """In quotes, nothing is syntax to FTS5."""
    return 'said : "{}"'.format(spaced(term).replace('"', " ").replace("\0", " "))


def _texts(records: Iterable[Record]) -> Iterator[str]:
    for record in records:
        if record.type in _SPOKEN:
            with contextlib.suppress(msgspec.DecodeError):
                if text := _text_of(_decode(record.line)):
                    yield text


def _text_of(record: UserMessage | AssistantMessage | WaitingCall | Answer) -> str | None:
    match record:
        case WaitingCall():
            return record.request.question.text if record.request.question else None
        case Answer():
            return record.message
    return text_of(record.content)
