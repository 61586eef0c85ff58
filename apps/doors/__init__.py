"""What the REST API, the pages and the admin of every app share."""
