"""Keeps open pages current. docs/live-pages.md describes how."""
