"""The one error that users are meant to read."""


class HotbedError(Exception):
    """A failure with a machine-readable `type` and a message that says what to do."""

    def __init__(self, type: str, message: str) -> None:
        super().__init__(message)
        self.type = type
        self.message = message
