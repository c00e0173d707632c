"""What single lanes did in the vector engine's steps, in the program's own terms."""
