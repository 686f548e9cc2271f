"""`rpnprep verify`"""

from typer import Exit

from rpnprep import api
from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.support.wording import counted


def verify(out: options.OutputName, as_json: options.Json = False) -> None:
    """Check an output's checksums, schemas and keys."""
    result = api.verify(out)
    if as_json:
        emit(result)
    elif result.faults:
        for fault in result.faults:
            say(fault.detail)
        mended = any(fault.kind != "foreign" for fault in result.faults)
        advice = " The next run replaces what is damaged or missing." if mended else ""
        say(f"{counted(len(result.faults), 'fault')}.{advice}")
    else:
        say(f"{result.output} is complete and sound")
    raise Exit(0 if result.sound else 1)
