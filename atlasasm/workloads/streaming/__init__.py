"""`Workload.stream`: a graph, chunk by chunk, on the machinery of `atlasasm.stream`."""
