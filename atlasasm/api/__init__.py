"""The Python interface. Import its names from `atlasasm` itself."""
