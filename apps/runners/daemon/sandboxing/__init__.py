"""The bubblewrap sandbox, and what it shows."""
