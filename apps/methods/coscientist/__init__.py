"""Coscientist. Its agents plan and write protocols; we rehearse, check and run them once a person has agreed."""
