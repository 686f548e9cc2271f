"""The failures that are explained to the user instead of shown as a traceback."""


class RpnprepError(Exception):
    """Work could not be finished. The command ends with `status`."""

    status = 1


class UsageError(RpnprepError, ValueError):
    """The call is wrong, and nothing was written."""

    status = 2


class OutputError(RpnprepError):
    """An output cannot be read or written."""


class Rejection(RpnprepError):
    """One input is unusable. It becomes a row of `problems`, and the other inputs go on."""

    def __init__(self, kind: str, detail: str) -> None:
        super().__init__(kind, detail)
        self.kind = kind
        self.detail = detail

    def __str__(self) -> str:
        return self.detail
