"""Coscientist's logic that needs no database."""
