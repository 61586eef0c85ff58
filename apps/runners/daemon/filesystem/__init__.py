"""Files on a Runner: safe paths, sealed copies, transfers and locks."""
