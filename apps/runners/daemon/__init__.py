"""The Runner program. It needs only Python 3.8+ and its standard library, so that it can be copied to any machine."""
