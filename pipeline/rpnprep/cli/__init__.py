"""The `rpnprep` command. Each command imports what it needs when it runs, so that `--help` is quick."""

import atexit
import gc
import sys

import typer

from rpnprep.cli import check, download, export, report, run, show, status, tune, verify
from rpnprep.cli.console import complain
from rpnprep.errors import RpnprepError

app = typer.Typer(
    help="Precompute Faster R-CNN's anchor targets, proposals and RoI targets into Parquet.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command()(run.run)
app.command()(status.status)
app.command()(verify.verify)
app.command()(check.check)
app.command()(report.report)
app.command()(show.show)
app.command()(tune.tune)
app.command()(export.export)
app.command()(download.download)


def main() -> None:
    atexit.register(gc.freeze)  # Python's last search for garbage would be a tenth of a short run
    try:
        app(prog_name="rpnprep")
    except RpnprepError as error:
        complain(f"error: {error}")
        sys.exit(error.status)
