"""Tables of figures, as the manual has them."""

import itertools
import statistics


def table(header, rows):
    """Each row is printed as soon as `rows` gives it."""
    for row in itertools.chain((header, ["---"] * len(header)), rows):
        print("|", " | ".join(row), "|", flush=True)
    print()


def spread(values, form=".2f"):
    return f"**{statistics.median(values):{form}}** ({min(values):{form}} to {max(values):{form}})"
