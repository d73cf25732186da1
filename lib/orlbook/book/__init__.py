"""What a chapter calls: to record results and claims, and to show sliders and stored runs."""

from orlbook.book._long_runs import long_runs
from orlbook.book._recording import claim, conclude, record, setup
from orlbook.book._sliders import sliders

__all__ = ["claim", "conclude", "long_runs", "record", "setup", "sliders"]
