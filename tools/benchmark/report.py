"""Printing one measure."""

import statistics


def spread(values, form):
    middle = f"{statistics.median(values):{form}}"
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if len(values) > 1 else middle


def row(measure, values, form, detail=""):
    print(f"{measure}: {spread(values, form)}" + f"\n    {detail}" * bool(detail), flush=True)
