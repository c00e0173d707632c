"""`Workload.explain`: what a call would do, as text and as a picture."""
