"""What a chapter calls to record results and claims. The rest of the package runs chapters."""

from orlbook.book._recording import claim, conclude, record, setup

__all__ = ["claim", "conclude", "record", "setup"]
