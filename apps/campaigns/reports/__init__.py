"""What a campaign's page and its offline report show."""
