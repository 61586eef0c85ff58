"""Starting a campaign: reading its settings, and freezing its baseline and protocol."""
