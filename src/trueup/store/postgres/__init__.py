"""The shared store: entries, heartbeats and ledgers in one PostgreSQL database."""
