"""Progress on standard error, and the silencing of other libraries' chatter."""

import contextlib
import io
import logging
import sys
import time
import warnings
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TextIO

from tqdm import tqdm

_stream: ContextVar[TextIO | None] = ContextVar("stream", default=None)
_LOG_INTERVAL_SECONDS = 30
_BAR = "  {desc}: {percentage:3.0f}%|{bar:24}| {elapsed} done, {remaining} left"


@contextlib.contextmanager
def reporting(enabled: bool = True) -> Iterator[None]:
    token = _stream.set(sys.stderr if enabled else None)
    try:
        yield
    finally:
        _stream.reset(token)


def say(message: str) -> None:
    if stream := _stream.get():
        tqdm.write(message, file=stream)


@contextlib.contextmanager
def step(title: str) -> Iterator[None]:
    say(f"{title}…")
    start = time.monotonic()
    yield
    if (seconds := time.monotonic() - start) > 10:
        say(f"  took {tqdm.format_interval(seconds)}")


@contextlib.contextmanager
def counting(title: str, total: float) -> Iterator[Callable[[float], object]]:
    """Yields a function that advances the bar. A log gets a line now and then instead."""
    stream = _stream.get()
    if stream is not None and stream.isatty():
        with tqdm(
            None, title, total, leave=False, file=stream, delay=1, smoothing=0, bar_format=_BAR
        ) as bar:
            yield bar.update
        return
    start = said = time.monotonic()
    done = 0.0

    def advance(amount: float) -> None:
        nonlocal done, said
        done, now = done + amount, time.monotonic()
        if now - said > _LOG_INTERVAL_SECONDS and done < total:
            said = now
            say(tqdm.format_meter(done, total, now - start, prefix=title, bar_format=_BAR))

    yield advance


def track[T](items: Collection[T], title: str) -> Iterator[T]:
    with counting(title, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


@contextlib.contextmanager
def hushed(verbose: bool = False) -> Iterator[None]:
    """Keep libraries' prints, logs and warnings out of the terminal."""
    if verbose:
        yield
        return
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
