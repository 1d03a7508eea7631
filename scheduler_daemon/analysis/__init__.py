"""What would fit, and what a workload would do: the engine with no server behind it."""
