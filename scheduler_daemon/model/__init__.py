"""Typed requests, reports, selections and errors."""
