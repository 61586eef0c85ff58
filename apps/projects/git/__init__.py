"""Users' Git repositories: what they ignore, their commits, and new branches. Only `confined` needs Django."""
