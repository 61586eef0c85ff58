"""Running one command: timing it, limiting it, and ending all that it started."""
