"""The platforms as staff and agents deal with them: settings, status, acceptance, commands and guides."""
