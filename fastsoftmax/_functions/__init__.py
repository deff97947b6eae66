"""The array functions: each checks its arguments, finds a plan, and runs a kernel."""
