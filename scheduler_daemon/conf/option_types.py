from typing import Annotated

from msgspec import Meta

Seconds = Annotated[float, Meta(gt=0, le=31_536_000, description="a number of seconds above 0, up to a year")]
Share = Annotated[float, Meta(ge=0, le=1e30, description="a finite number, 0 or more")]
RatioOrZero = Annotated[float, Meta(ge=0, le=10_000, description="a number from 0 to 10000")]


def doc(text: str) -> Meta:
    """Give an option the help that the sample config shows."""
    return Meta(title=text)
