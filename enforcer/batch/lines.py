"""Reads a batch's commands, as they become available."""

import argparse
import codecs
import io
import os
import re
import shlex
from collections import Counter
from typing import NamedTuple, NoReturn

from enforcer.errors import EnforcerError
from enforcer.units import KIB, parse_reservation, parse_size, printable

#: A shell takes its command as one argument, and the kernel allows an argument 128 KiB.
MOST_LINE_BYTES = 120 * KIB
_WORD = r"""(?:[^\s'"]|'[^']*'|"[^"]*")++"""


class Line(NamedTuple):
    number: int
    command: str
    #: Tells it from earlier lines with the same command.
    repeat: int
    options: dict[str, str]


class _Options(argparse.ArgumentParser):
    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS)
        for option in ("--name", "--memory", "--max"):
            self.add_argument(option)
        self.add_argument("--class", dest="kind")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


class Reader:
    def __init__(self, fd: int, name: str) -> None:
        self.fd, self._name = fd, name
        self.ended = False
        #: A bad line ends the input; the lines before it are still returned.
        self.error: EnforcerError | None = None
        utf8 = codecs.getincrementaldecoder("utf-8-sig")("surrogateescape")
        self._decoder = io.IncrementalNewlineDecoder(utf8, translate=True)
        self._partial = ""
        self._number = 0
        self._seen: Counter[str] = Counter()
        self._options = _Options()

    def read(self) -> list[Line]:
        """One read's worth of lines; it blocks only if there is nothing to read."""
        data = os.read(self.fd, 64 * KIB)
        self.ended = not data
        *texts, self._partial = (self._partial + self._decoder.decode(data, self.ended)).split("\n")
        if self.ended or len(self._partial) > MOST_LINE_BYTES:
            texts.append(self._partial)
        lines = []
        for text in texts:
            self._number += 1
            try:
                if line := self._parse(text):
                    lines.append(line)
            except (ValueError, EnforcerError) as error:
                problem = getattr(error, "problem", error)
                fix = "write: [--class C] [--memory SIZE] [--max SIZE] [--name N] -- COMMAND"
                where = f"{self._name}: line {self._number}"
                self.ended = True
                self.error = EnforcerError(
                    printable(f"{where}: {problem}"[:300]), getattr(error, "fix", fix)
                )
                break
        return lines

    def _parse(self, text: str) -> Line | None:
        if len(os.fsencode(text)) > MOST_LINE_BYTES:
            raise EnforcerError(f"longer than {MOST_LINE_BYTES // KIB} KiB", "put it in a script")
        if "\0" in text:
            raise EnforcerError("it holds a NUL byte", "save the file as UTF-8 text")
        command, options = text.lstrip(), {}
        if not command.endswith("\\ "):
            command = command.rstrip()
        if not command or command.startswith("#"):
            return None
        if command.startswith("--"):
            split = re.fullmatch(rf"((?:{_WORD}\s+)*?)--\s+(.+)", command)
            if not split:
                raise ValueError("no ` -- ` between the options and the command")
            options, command = vars(self._options.parse_args(shlex.split(split[1]))), split[2]
            parse_reservation(options.get("memory", "auto"))
            parse_size(options.get("max", 0))
        self._seen[command] += 1
        return Line(self._number, command, self._seen[command], options)
