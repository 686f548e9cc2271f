"""The package's log on the terminal, and the `--verbose` that every command takes."""

import logging
import os
from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

from typer import Option

from rpnprep.cli.console import complain

Verbose = Annotated[bool, Option("--verbose", "-v", help="Log each step, and every traceback.")]

log = logging.getLogger("rpnprep")


class TerminalHandler(logging.Handler):
    """Warnings are notes to the user. One that several workers send is shown once."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        text = self.format(record)
        if record.levelno < logging.WARNING:
            text = f"{logging.Formatter().formatTime(record)} {record.name}: {text}"
        elif record.process != os.getpid() and text in self._shown:
            return
        else:
            self._shown.add(text)
            text = f"note: {text}"
        for line in text.splitlines():
            complain(line)


def with_verbose(command: Callable[..., None]) -> Callable[..., None]:
    @wraps(command)
    def logged(*arguments: Any, verbose: bool, **options: Any) -> None:
        log.handlers = [TerminalHandler()]
        log.setLevel(logging.DEBUG if verbose else logging.WARNING)
        log.propagate = False  # a model may have given the root logger a handler
        command(*arguments, **options)

    option = Parameter("verbose", Parameter.KEYWORD_ONLY, default=False, annotation=Verbose)
    logged.__signature__ = Signature([*signature(command).parameters.values(), option])  # type: ignore
    return logged
