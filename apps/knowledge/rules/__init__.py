"""The library's logic that needs no database: reading files, cutting passages, terms and the embedding model."""
