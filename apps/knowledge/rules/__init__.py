"""What needs no database: reading files, cutting passages, terms, ranking and the model itself."""
