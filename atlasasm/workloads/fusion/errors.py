"""How the parts of fusion refuse a group of tasks."""


class CannotFuseError(Exception):
    """Its text is the reason of a `Decision`, so it is a clause in the user's terms."""
