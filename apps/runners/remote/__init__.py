"""The way to a Runner on another machine. Nothing here writes to the database."""
