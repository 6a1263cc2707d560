"""Tables of figures, as the manual has them."""

import statistics


def table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(row), "|", flush=True)
    print()


def spread(values, form=".2f"):
    return f"**{statistics.median(values):{form}}** ({min(values):{form}} to {max(values):{form}})"
