"""Real servers and processes on loopback, for the tests and for the long-running tools."""
