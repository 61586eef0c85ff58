"""Searching public literature services, and fetching their open full texts. Needs no database."""
