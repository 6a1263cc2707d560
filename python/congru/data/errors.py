class DataError(ValueError):
    """A file is missing, damaged, or not as the others are. The message names it."""
