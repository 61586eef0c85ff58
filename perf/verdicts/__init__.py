"""What live verdicts can see, and how far their intervals can be trusted. docs/pairing.md has the method."""
