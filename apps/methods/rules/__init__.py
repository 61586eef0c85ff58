"""Pure functions of the research methods."""
