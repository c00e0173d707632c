"""Running a `.stream` kernel chunk by chunk, here or on a cluster."""
