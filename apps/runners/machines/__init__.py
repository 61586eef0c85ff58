"""The catalog of machines: adding them, probing them, and what they share."""
