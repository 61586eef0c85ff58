"""What staff and editors configure: harnesses, profiles, connectors and Skills."""
