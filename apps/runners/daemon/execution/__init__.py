"""One Execution: its place in the machine's queue, and its job or its block of steps."""
