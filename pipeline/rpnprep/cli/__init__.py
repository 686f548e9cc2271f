"""The `rpnprep` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import io
import signal
import sys

import typer

from rpnprep.cli import check, download, export, fit, report, run, show, status, tune, verify
from rpnprep.cli.console import complain
from rpnprep.cli.logs import log, with_verbose
from rpnprep.errors import RpnprepError
from rpnprep.support.allocator import keep_freed_memory

app = typer.Typer(
    help="Precompute Faster R-CNN's anchor targets, proposals and RoI targets into Parquet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    run.run,
    status.status,
    verify.verify,
    check.check,
    report.report,
    show.show,
    tune.tune,
    fit.fit,
    export.export,
    download.download,
):
    app.command()(with_verbose(command))


def main() -> None:
    atexit.register(gc.freeze)  # Python's last search for garbage would be a tenth of a short run
    keep_freed_memory()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does with what its encoding lacks
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)  # it then acts as Ctrl-C does
    try:
        app(prog_name="rpnprep")
    except RpnprepError as error:
        error.__suppress_context__ = False
        log.debug("the command failed", exc_info=True)
        complain(f"error: {error}")
        sys.exit(error.status)
    finally:
        signal.signal(signal.SIGTERM, usual)
