"""What actors can look up: memories, the literature and the Project's library."""
