"""What a request demands, and whether it fits."""
