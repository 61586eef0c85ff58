"""What a Task awaits, how results reach its agent, and the proof that they did."""
