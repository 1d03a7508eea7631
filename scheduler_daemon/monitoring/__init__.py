"""Counting what workers do, and serving /metrics and /healthz."""
