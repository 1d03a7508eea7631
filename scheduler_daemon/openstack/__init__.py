"""Serving a Nova cloud: mirroring it, and writing claims through to Placement."""
