"""Readers for the kinds of value that a limit file holds."""

import re
import signal
from collections.abc import Callable, Iterable
from string import Template

from enforcer.errors import EnforcerError
from enforcer.protocol import MOST_PRIORITY
from enforcer.units import Size, parse_duration, parse_size, quoted

Reader = Callable[[object], object]


def suggest(word: str, known: Iterable[str]) -> str:
    import difflib

    options = sorted(known)
    close = difflib.get_close_matches(word[:100], options, n=1)
    return f'did you mean "{close[0]}"?' if close else f"use one of: {', '.join(options)}"


def _word(value: object) -> str:
    return str(value).strip().lower()


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise EnforcerError(f"{quoted(value)} is not usable text", 'put it in quotes: "like this"')
    return value.strip()


def name(value: object) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text(value)):
        raise EnforcerError(
            f"{quoted(value)} is not a name", "use up to 64 letters, digits, _, . and -"
        )
    return text(value)


def path(value: object) -> str:
    if not text(value).startswith("/") or ".." in text(value).split("/"):
        raise EnforcerError(f"{quoted(value)} is not an absolute path", "start it with /")
    return text(value)


def template(value: object) -> str:
    if not Template(text(value)).is_valid():
        raise EnforcerError(f"{quoted(value)} has a stray $", "write ${NAME}, or $$ for a dollar")
    return text(value)


def size_template(value: object) -> str:
    """Checked with a number in place of each variable."""
    names = Template(template(value)).get_identifiers()
    parse_size(Template(text(value)).substitute(dict.fromkeys(names, "1048576")))
    return text(value)


def patterns(value: object) -> tuple[str, ...]:
    each = value if isinstance(value, list) else [value]
    if not each:
        raise EnforcerError("the list is empty", "name at least one pattern, or remove the key")
    return tuple(str(item) if type(item) is int else text(item) for item in each)


def positive_size(value: object) -> Size:
    if not any(parse_size(value)):
        raise EnforcerError("nothing fits in 0 bytes", "give a larger size, or remove the key")
    return parse_size(value)


def optional_size(value: object) -> Size | None:
    return None if _word(value) in ("auto", "off", "-1") else positive_size(value)


def fixed_size(value: object) -> int:
    if positive_size(value).share:
        raise EnforcerError("a percentage has no meaning here", 'write a size, like "256M"')
    return parse_size(value).fixed


def positive_duration(value: object) -> float:
    if not parse_duration(value):
        raise EnforcerError("the duration is 0", 'give a longer one, like "30s"')
    return parse_duration(value)


def overboard(value: object) -> float | None:
    word = _word(value)
    if word in ("off", "false", "-1", "-1.0"):
        return None
    if found := re.fullmatch(r"([0-9]{1,6}(\.[0-9]+)?)\s*%|0", word):
        return float(found[1] or 0) / 100
    raise EnforcerError(
        f"{quoted(value)} is not a percentage", 'write it like "60%", or -1 or "off" to disable'
    )


def integer(low: int, high: int) -> Reader:
    def read(value: object) -> int:
        if re.fullmatch(r"[-+]?[0-9]{1,18}", _word(value)) and low <= int(_word(value)) <= high:
            return int(_word(value))
        raise EnforcerError(
            f"{quoted(value)} is not allowed here", f"use a whole number from {low} to {high}"
        )

    return read


priority = integer(-MOST_PRIORITY, MOST_PRIORITY)


def factor(value: object) -> float:
    if re.fullmatch(r"[1-9][0-9]?(\.[0-9]+)?", _word(value)):
        return float(_word(value))
    raise EnforcerError(f"{quoted(value)} is not a factor", "use a number from 1 to 99, like 1.5")


def choice(**meanings: object) -> Reader:
    def read(value: object) -> object:
        if _word(value) not in meanings:
            raise EnforcerError(f"{quoted(value)} is not known", suggest(_word(value), meanings))
        return meanings[_word(value)]

    return read


mode = choice(enforce=False, observe=True)
switch = choice(true=True, on=True, false=False, off=False)


def signal_number(value: object) -> int:
    word = _word(value).upper().removeprefix("SIG")
    known = {each.name.removeprefix("SIG"): each.value for each in signal.Signals}
    if re.fullmatch(r"[1-9][0-9]?", word) and int(word) <= signal.SIGRTMAX:
        return int(word)
    if word not in known:
        raise EnforcerError(f"{quoted(value)} is not a signal", suggest(word, known))
    return known[word]
