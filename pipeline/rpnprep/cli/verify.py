"""`rpnprep verify`"""

from typer import Exit

from rpnprep.cli import options
from rpnprep.cli.console import emit, say
from rpnprep.wording import counted


def verify(out: options.OutputName, as_json: options.Json = False) -> None:
    """Check an output's checksums, schemas and keys."""
    from rpnprep.store.location import Location
    from rpnprep.store.verify import verify

    location = Location(out)
    faults = verify(location)
    if as_json:
        emit({"output": location.label, "sound": not faults, "faults": [fault._asdict() for fault in faults]})
    elif faults:
        for fault in faults:
            say(fault.detail)
        say(f"{counted(len(faults), 'fault')}. The next run replaces what is damaged or missing.")
    else:
        say(f"{location.label} is complete and sound")
    raise Exit(1 if faults else 0)
