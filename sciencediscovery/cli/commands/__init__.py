"""Most commands follow from their operation. These modules add flags for local files, and ways to show replies."""
