"""A Project's files: workspaces, transfers, snapshots, and what its sandboxes show."""
