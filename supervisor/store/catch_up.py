"""Brings the database level with the logs, which are ahead of it after a crash or a restore. Blocking."""

import os
from collections import defaultdict
from typing import NamedTuple

import msgspec
import structlog

from cache.log import LogError, Position, read_header
from cache.reader import LogFile
from hotbed.failpoints import failpoint
from hotbed.processes.descriptors import out_of_descriptors
from hotbed.settings.home import Home
from supervisor.store.charges import charge_older_turns, save_charge
from supervisor.store.database import (
    Database,
    Statement,
    delete_session,
    forget_turn_offsets,
    locate_turn,
    save_asides_end,
    save_session,
    settle_turn,
)
from supervisor.store.fork import unshare_spill
from supervisor.store.index import LogIndex
from supervisor.store.rows import SessionRow, TurnRow, position

log = structlog.get_logger()
_UNREADABLE = (OSError, LogError, msgspec.MsgspecError)


class Indexed(NamedTuple):
    """What the database holds of a session."""

    row: SessionRow
    unfinished: list[TurnRow]
    input_ids: set[str]


class Update(NamedTuple):
    row: SessionRow | None  # None if the session is gone
    statements: list[Statement]


def unfinished_by_session(database: Database) -> dict[str, list[TurnRow]]:
    turns = defaultdict(list)
    for turn in database.unfinished_turns():
        turns[turn.session_id].append(turn)
    return turns


def sessions_out_of_step(home: Home, ends: dict[str, tuple[int | None, int]]) -> set[str]:
    """Those whose log or side questions do not end where the database says. It opens no log."""
    if not os.path.isdir(home.sessions):
        return set()
    return {
        name
        for name in {*os.listdir(home.sessions), *ends}
        if (_size(home.session_log(name)), _size(home.asides_log(name))) != ends.get(name, (0, 0))
    }


def catch_up(home: Home, session_id: str, known: Indexed | None) -> Update:
    """A log that cannot be read is still listed, and says what is wrong when it is used."""
    path = home.session_log(session_id)
    if known and known.row.end_offset and not os.path.lexists(os.path.dirname(path)):
        log.warning("removed_session_unlisted", session_id=session_id)
        return Update(None, delete_session(session_id))
    if not known and not os.path.exists(path):
        return Update(None, [])
    row = known.row if known else SessionRow(session_id, "", "")
    statements: list[Statement] = []
    try:
        if os.path.exists(path):
            logged = msgspec.convert(read_header(path) | {"session_id": session_id}, SessionRow)
            if not known or known.row.created_at != logged.created_at:
                # New to the database, or made anew under the name of one that was removed.
                row, statements = logged, delete_session(session_id)
                row.shares_spill = bool(row.forked_from)
                statements += _index_anew(home, row)
            elif row.shares_spill:
                statements += _index_anew(home, row)
            else:
                statements += _extend(path, known)
    except _UNREADABLE as error:
        _skip(session_id, error)
    statements += (save_session(row), *_index_asides(home, session_id), charge_older_turns(session_id))
    return Update(row, statements)


def _index_anew(home: Home, row: SessionRow) -> list[Statement]:
    """No stored offset is trusted, since a crash may have come between a fork's rewrite and its index."""
    still_shares = False
    try:
        if row.shares_spill:
            unshare_spill(home, row)
            failpoint("store.fork_rewritten")
    except OSError as error:  # the log is as it was, and the next start tries again
        log.warning("fork_spill_not_copied", session_id=row.session_id, error=str(error))
        still_shares = True
    known_end = row.end_offset, row.end_seq
    statements = _index_whole(home.session_log(row.session_id), row)
    row.shares_spill = still_shares
    if row.end_seq < known_end[1]:  # kept, so that the loss is reported when the log is opened
        row.end_offset, row.end_seq = known_end
    return [forget_turn_offsets(row.session_id), *statements]


def _extend(path: str, known: Indexed) -> list[Statement]:
    """After a crash the database lacks only how its unfinished turns went, so little need be read."""
    row = known.row
    end = position(row.end_offset, row.end_seq)
    if end is None or not _is_boundary(path, end):
        statements = _index_whole(path, row)
        if end and row.end_offset < end.offset:  # kept, so that the loss is reported when the log is opened
            row.end_offset, row.end_seq = end.offset, end.seq
        return statements
    starts = [(turn.log_offset, turn.log_seq) for turn in known.unfinished if not turn.aside]
    index = LogIndex(path, row.session_id, position(*min([(row.live_offset, row.live_seq), *starts])))
    if not index.turns.keys() <= known.input_ids:
        return _index_whole(path, row)
    index.update_tail(row)
    return [*map(settle_turn, index.turns.values()), *map(save_charge, index.charges)]


def _index_whole(path: str, row: SessionRow) -> list[Statement]:
    index, counted = LogIndex(path, row.session_id), row.turns
    index.update(row)
    row.turns = max(row.turns, counted)  # the log knows nothing of those that still wait
    turns = (statement for turn in index.turns.values() for statement in _upsert(turn))
    return [*turns, *map(save_charge, index.charges)]


def _index_asides(home: Home, session_id: str) -> list[Statement]:
    if not os.path.exists(path := home.asides_log(session_id)):
        return [save_asides_end(session_id, 0)]
    try:
        size, index = _size(path), LogIndex(path, session_id)
    except _UNREADABLE as error:
        _skip(session_id, error)
        return []
    turns = (msgspec.structs.replace(turn, aside=True) for turn in index.turns.values())
    upserts = (statement for turn in turns for statement in _upsert(turn))
    return [*upserts, *map(save_charge, index.charges), save_asides_end(session_id, size)]


def _skip(session_id: str, error: Exception) -> None:
    if shortage := out_of_descriptors(error):  # which says nothing about the log
        raise shortage from None
    log.warning("log_not_indexed", session_id=session_id, error=str(error))


def _upsert(turn: TurnRow) -> tuple[Statement, Statement]:
    return locate_turn(turn), settle_turn(turn)


def _is_boundary(path: str, end: Position) -> bool:
    with open(path, "rb") as file:
        return LogFile(path, file).is_boundary(end)


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except OSError:
        return 0
