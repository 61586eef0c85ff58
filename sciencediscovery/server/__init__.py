"""Starting, keeping and checking the processes of a lab on one machine."""
