"""A Session's files in a browser: listing, reading, editing and uploading them."""
