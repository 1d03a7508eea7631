from datetime import UTC, datetime

TIME_FORMAT = "a date or a time such as 2030-01-31 or 2030-01-31T18:00+01:00"


def parse_time(text: str) -> int:
    """Return the seconds since 1970 of a time in ISO 8601. One without a zone is in UTC."""
    try:
        time = datetime.fromisoformat(text.strip().upper())
    except ValueError:
        raise ValueError(f"expected {TIME_FORMAT}, got {text!r}") from None
    if not 1970 < time.year < 9999:
        raise ValueError(f"expected a year from 1971 to 9998, got {text!r}")
    return int(time.replace(tzinfo=time.tzinfo or UTC).timestamp())


def time_text(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
