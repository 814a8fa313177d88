"""The stretch of time that a question names, such as "in July 2026" or "three weeks ago"."""

import math
import re
from calendar import monthrange
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from dateutil.relativedelta import relativedelta

from herma import HermaError

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_COUNTS = dict(zip("one two three four five six seven eight nine ten eleven twelve".split(), range(1, 13), strict=True))  # noqa: SIM905
_COUNTS |= {"a": 1, "an": 1, "a couple of": 2, "a couple": 2, "a few": 3, "few": 3, "several": 4}
_UNITS = {
    "hour": relativedelta(hours=1),
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
    "year": relativedelta(years=1),
}
_DAYS_BACK = {"today": 0, "this morning": 0, "tonight": 0, "yesterday": 1, "last night": 1, "day before yesterday": 2}
_YEARS_SEARCHED = 10

_MONTH = "(?P<month>" + "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS) + r"|sept)\b\.?"
_DAY = r"(?P<day>[0-3]?\d)(?:st|nd|rd|th)?\b"
_YEAR = r"(?P<year>(?:19|20)\d\d)\b"
_COUNT = rf"(?P<count>\d{{1,3}}|{'|'.join(_COUNTS)})"
_UNIT = f"(?P<unit>{'|'.join(_UNITS)})s?"

Span = tuple[datetime, datetime]


@dataclass(frozen=True)
class Period:
    spans: list[Span]
    """Several when the year was left out, newest first."""
    words: str
    is_relative: bool

    @property
    def grace_days(self) -> float:
        """How long afterwards a message may still be about it. "Yesterday" means the messages of that day."""
        start, end = self.spans[0]
        return min(max((end - start) / timedelta(days=3), 0.03), 7) if self.is_relative else 7


def find_period(text: str, now: datetime) -> Period | None:
    for pattern, read in _READERS:
        if found := pattern.search(text):
            with suppress(ValueError, OverflowError):  # such as a 13th month
                if spans := read({key: value.lower() for key, value in found.groupdict("").items()}, now):
                    return Period(spans, found[0], is_relative=read is not _calendar)
    return None


def parse_bounds(after: str, before: str, now: datetime) -> tuple[float, float]:
    """A bound that is not given is infinite."""
    start, end = (parse_start(text, now) if text else None for text in (after, before))
    if start and end and start >= end:
        advice = " For one day, give the next day as `before`." * (start == end)
        raise HermaError(f"No time is both after {start:%Y-%m-%d %H:%M} and before {end:%Y-%m-%d %H:%M}.{advice}")
    return start.timestamp() if start else -math.inf, end.timestamp() if end else math.inf


def parse_start(text: str, now: datetime) -> datetime:
    """The start of the time that a filter names, in ISO or in words."""
    with suppress(ValueError):
        moment = datetime.fromisoformat(text.strip())
        return moment if moment.tzinfo else moment.replace(tzinfo=now.tzinfo)
    if ahead := {"now": now, "tomorrow": _midnight(now) + _UNITS["day"]}.get(text.strip().lower()):
        return ahead
    period = find_period(f"in {text}", now)
    if not period or text.strip().lower().removeprefix("the ") not in period.words.lower():
        raise HermaError(f"{text!r} is not a time that Herma reads. Write it like 2026-05-04, or `last week`.")
    start, end = period.spans[0]
    is_counted_back = period.words.lower().endswith(("ago", "back"))
    return start + (end - start) / 2 if is_counted_back else start  # a bound has no slack


def _calendar(parts: dict[str, str], now: datetime) -> list[Span]:
    month, day, year = parts.get("month", ""), parts.get("day"), parts.get("year")
    number = int(month) if month.isdigit() else [name[:3] for name in _MONTHS].index(month[:3]) + 1 if month else 1
    length = _UNITS["day" if day else "month" if month else "year"]
    years = [int(year)] if year else range(now.year, now.year - _YEARS_SEARCHED, -1)
    possible = [each for each in years if int(day or 1) <= monthrange(each, number)[1]]
    starts = [datetime(each, number, int(day or 1), tzinfo=now.tzinfo) for each in possible]
    return [(start, start + length) for start in starts if year or start <= now]


def _count(parts: dict[str, str]) -> int:
    return _COUNTS.get(parts["count"]) or int(parts["count"] or 1)


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)


def _ago(parts: dict[str, str], now: datetime) -> list[Span]:
    """People round, so it is that point, give or take half a unit."""
    unit = _UNITS[parts["unit"]]
    then = now - unit * _count(parts)
    slack = (now - (now - unit)) * (1 if "few" in parts["count"] or parts["count"] == "several" else 0.5)
    return [(then - slack, then + slack)]


def _lately(parts: dict[str, str], now: datetime) -> list[Span]:
    return [(now - _UNITS[parts["unit"]] * _count(parts), now)]


def _this_or_last(parts: dict[str, str], now: datetime) -> list[Span]:
    today, unit = _midnight(now), parts["unit"]
    starts = {
        "week": today - timedelta(today.weekday()),
        "month": today.replace(day=1),
        "year": today.replace(month=1, day=1),
    }
    return [(starts[unit], now) if parts["which"] == "this" else (starts[unit] - _UNITS[unit], starts[unit])]


def _named_day(parts: dict[str, str], now: datetime) -> list[Span]:
    name = parts["name"].replace("weekend", "saturday")
    back = _DAYS_BACK[name] if name in _DAYS_BACK else (now.weekday() - _WEEKDAYS.index(name)) % 7 or 7
    start = _midnight(now) - timedelta(back)
    return [(start, start + timedelta(2 if parts["name"] == "weekend" else 1))]


_PATTERNS: list[tuple[str, Callable[[dict[str, str], datetime], list[Span]]]] = [
    (rf"\b{_YEAR}[-/](?P<month>[01]\d)(?:[-/](?P<day>[0-3]\d))?(?![-/\d])", _calendar),
    (r"(?P<year>\d{4})\s?[年년]\s?(?P<month>\d\d?)\s?[月월](?:\s?(?P<day>\d\d?)\s?[日일号])?", _calendar),
    (rf"\b{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?", _calendar),
    (rf"\b(?!(?-i:may \d+ [a-z])){_MONTH} {_DAY}(?:,? ?{_YEAR})?", _calendar),
    (rf"\b{_MONTH}(?:,| of)? {_YEAR}", _calendar),
    (rf"\b(?:in|of|during|from|last|this|early|late|mid)[ -]{_MONTH}", _calendar),
    (rf"\b{_COUNT} {_UNIT} (?:ago|back)\b", _ago),
    (rf"\b(?:past|the last|last(?= {_COUNT.replace('?P<count>', '?:')} )) (?:{_COUNT} )?{_UNIT}\b(?! of)", _lately),
    (r"\b(?P<which>this|last) (?P<unit>week|month|year)\b(?! of)", _this_or_last),
    (rf"\b(?P<name>{'|'.join(_DAYS_BACK)})\b", _named_day),
    (rf"\b(?:last|on) (?P<name>weekend|{'|'.join(_WEEKDAYS)})\b", _named_day),
    (rf"\b(?:in|of|during|from|summer|winter|spring|autumn|fall) {_YEAR}", _calendar),
]
_READERS = [(re.compile(pattern, re.IGNORECASE), read) for pattern, read in _PATTERNS]
