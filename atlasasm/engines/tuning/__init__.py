"""Auto-tuning: finds the compiler's settings with which a launch runs fastest on this processor."""
