"""What a task pack is, and how its folder is read. No code of a pack runs here."""
