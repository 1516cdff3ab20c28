"""The configuration: its schema, loading it, and resolving its names."""
