"""Probes a compute host and reports it."""
