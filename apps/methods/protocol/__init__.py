"""One request of the task backend: its envelope, its transaction, and the operations that all methods share."""
