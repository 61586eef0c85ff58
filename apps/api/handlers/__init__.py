"""What each operation does. A handler has its operation's name, and takes the call and then the subjects."""
