"""Runs a chain of tasks as a pipeline: each is a stage, and passes its tiles on in channels."""
