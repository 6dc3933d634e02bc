"""Prints the text of a PDF's pages. It has a process of its own, since a PDF can take any time or memory.

It takes the file as stdin, and the first page, the most pages and the most bytes as arguments.
"""

import contextlib
import json
import logging
import resource
import sys

import pypdf

_MEMORY_BYTES = 2 << 30


def main() -> None:
    first, limit, room = map(int, sys.argv[1:])
    with contextlib.suppress(ValueError, OSError):  # it may be lower already
        resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    logging.disable()
    try:
        pages, texts = pypdf.PdfReader(sys.stdin.buffer).pages, []
        for page in pages[first - 1 : first - 1 + limit]:
            texts.append(page.extract_text())
            if (room := room - len(texts[-1])) < 0:
                break
        json.dump({"total": len(pages), "texts": texts}, sys.stdout)
    except pypdf.errors.FileNotDecryptedError:
        json.dump({"problem": "it needs a password"}, sys.stdout)
    except Exception as error:  # a damaged file raises all kinds
        json.dump({"problem": str(error)[:200] or type(error).__name__}, sys.stdout)


if __name__ == "__main__":
    main()
