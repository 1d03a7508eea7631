"""The built-in rules, run in-process with no server and no Nova."""
