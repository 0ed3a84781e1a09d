"""Answers questions about the past, which `core/storage/history_writer.py` writes, and trims it."""

from ganger_scheduler.history.servicer import HistoryServicer
from ganger_scheduler.history.trimming import keep_trimming

__all__ = ["HistoryServicer", "keep_trimming"]
