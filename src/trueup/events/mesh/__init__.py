"""Logs at several sites, joined by NATS JetStream. See docs/fleet.md.

Each log stays the truth for its own events, and the streams can be rebuilt from the logs.
``membership`` and ``homes`` read only the log, so a consumer loads them without NATS.
"""
