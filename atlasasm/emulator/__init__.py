"""An emulated GPU, and the stand-ins through which whole programs reach it."""
