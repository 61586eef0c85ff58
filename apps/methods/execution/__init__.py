"""A scope's jobs: queuing them, running their stages, and settling them."""
