"""The daemon: the only place where strategies and adapters meet."""
