from helpers.packages import here

__all__ = ["here"]
