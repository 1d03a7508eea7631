"""What a rule is, and the request as it sees it."""
