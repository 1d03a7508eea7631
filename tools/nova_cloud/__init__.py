"""A real Nova cloud on loopback, with this project as its scheduler: `tools/check -e nova-cloud`."""
