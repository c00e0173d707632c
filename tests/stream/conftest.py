from support.running import folder, run

__all__ = ["folder", "run"]
