class BenchError(Exception):
    """A case cannot give an honest figure."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise BenchError(otherwise)
