"""A batch scheduler that lives in PostgreSQL."""

from batchwork.handlers import Context, handler

__all__ = ["Context", "handler"]
__version__ = "0.2.0"
