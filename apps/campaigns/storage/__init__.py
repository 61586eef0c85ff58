"""A campaign's folder: writing it, noticing changes to it, verifying it and exporting it."""
