"""Finds the tool in a command line, past wrappers and a script's preamble."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from enforcer.protocol import abridged

#: For each, the options that are followed by a word of their own. Numbers are skipped anyway.
_WRAPPERS = {"env": "-u|-C", "time": "-o|-f", "timeout": "-s|--signal", "stdbuf": "-[ioe]"}
_WRAPPERS |= dict.fromkeys(("nice", "ionice", "nohup", "exec", "setsid", "taskset", "chrt"), "")
_WRAPPERS |= dict.fromkeys(("numactl", "if", "then", "else", "while", "until", "do", "!", "{"), "")
_SHELL = r"(ba|da|z|k)?sh"
_INTERPRETERS = {
    _SHELL: r"[-+][a-z]*[oO]",
    "python": "-W|-X",
    "java": "-cp|-classpath",
    "perl|ruby|node|Rscript|julia": "-I|-r",
}
_PREAMBLE = {"cd", "set", "export", "source", ".", "module", "trap", "ulimit", "[", "[[", "test"}
_PREAMBLE |= {"for", "done", "fi", "}", "echo", "printf", "mkdir", "rm", "touch", "ln"}
_PUNCTUATION = "();<>|&\n"


def _past_options(words: Sequence[str], with_value: str, skipped: str = r"[-+].*") -> Sequence[str]:
    while words and re.fullmatch(skipped, words[0]):
        words = words[2 if re.fullmatch(with_value, words[0]) else 1 :]
    return words


def script_of(command: Sequence[str]) -> str | None:
    """The text in `sh -c TEXT`."""
    if not (command and re.fullmatch(_SHELL, os.path.basename(command[0]))):
        return None
    rest = _past_options(command[1:], _INTERPRETERS[_SHELL])
    options = command[1 : len(command) - len(rest)]
    return rest[0] if rest and any(re.fullmatch("-[a-z]*c[a-z]*", o) for o in options) else None


def _steps(script: str) -> Iterator[list[str]]:
    """Its simple commands, without substitutions and redirections."""
    script = re.sub(r"\$\([^()]*\)|`[^`]*`", "_", script.replace("\\\n", ""))
    tokens = shlex.shlex(re.sub(r"(?m)(^|\s)#.*", "", script), None, True, _PUNCTUATION)
    tokens.whitespace, tokens.whitespace_split, tokens.commenters = " \t\r", True, ""
    step: list[str] = []
    with suppress(ValueError):  # A quotation may have been cut short.
        for token in tokens:
            if not token or token.strip(_PUNCTUATION):
                step.append(token)
            elif "<" in token or ">" in token:
                step = step[:-1] if step and step[-1].isdigit() else step
                tokens.get_token()
            else:
                yield step
                step = []
    yield step


@lru_cache(16)
def _tool(words: Sequence[str]) -> tuple[str, ...]:
    while words:
        name = os.path.basename(words[0])
        if re.match(r"\w+=", words[0]):
            words = words[1:]
        elif name in _WRAPPERS:
            words = _past_options(words[1:], _WRAPPERS[name], r"-.*|[0-9][0-9.,-]*[smhd]?")
        else:
            break
    if not words or not name:
        return ()
    if (script := script_of(words)) is not None:
        tools = (_tool(tuple(step)) for step in _steps(script))
        return next((tool for tool in tools if tool and tool[0] not in _PREAMBLE), ())
    for pattern, with_value in _INTERPRETERS.items():
        if re.fullmatch(f"({pattern})[0-9.]*", name):
            script = next(iter(_past_options(words[1:], with_value)), "")
            return (
                (name, os.path.basename(script)) if re.fullmatch(r"[\w./-]+", script) else (name,)
            )
    subcommand = words[1:] and re.fullmatch(r"[A-Za-z][A-Za-z_-]*", words[1])
    return (name, words[1]) if subcommand else (name,)


def tool_of(command: list[str]) -> tuple[str, ...]:
    """The tool and its subcommand, script or module: what tasks of one class have in common."""
    return _tool(tuple(abridged(command))) or ("task",)
