"""Runs on disk."""

from acfast.data.files import load

__all__ = ["load"]
