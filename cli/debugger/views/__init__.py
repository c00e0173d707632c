"""What the debugger shows."""
