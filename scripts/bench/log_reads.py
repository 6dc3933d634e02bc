"""Read after an append, in a log of 40,000 realistic rows, with the resident reader on and off.

Run with `python -m scripts.bench.log_reads`.
"""

import statistics
import tempfile
import time
from pathlib import Path

from cache.log import LogWriter
from cache.resident import ResidentReader
from scripts.bench import realistic

ROWS = 40_000
_MAX_ENTRIES = 8
_MAX_BYTES = 128 << 20


def measure(folder: Path) -> tuple[float, float]:
    """The p50 in milliseconds with the cache on, and with it off."""
    writer = realistic.write_log(folder / "log-reads.jsonl.zstd", ROWS)
    cached = ResidentReader(_MAX_ENTRIES, _MAX_BYTES)
    cached.read(writer.path)
    control = ResidentReader(_MAX_ENTRIES, _MAX_BYTES, enabled=False)
    return _p50_ms(writer, cached, rounds=201), _p50_ms(writer, control, rounds=5)


def _p50_ms(writer: LogWriter, reader: ResidentReader, rounds: int) -> float:
    return statistics.median(_read_after(row, writer, reader) for row in realistic.rows(rounds, seed=1))


def _read_after(row: bytes, writer: LogWriter, reader: ResidentReader) -> float:
    end = writer.append([row])
    began = time.perf_counter()
    snapshot = reader.read(writer.path)
    newest = snapshot[-1]
    elapsed = time.perf_counter() - began
    if newest.seq != end.seq - 1:
        raise RuntimeError(f"the read ended at record {newest.seq}, not {end.seq - 1}")
    return elapsed * 1000


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        on, off = measure(Path(scratch))
    print(f"read after an append, {ROWS:,} rows: {on:.3f} ms, cache off {off:.0f} ms ({off / on:,.0f}x)")
