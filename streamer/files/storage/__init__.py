"""Bytes by position: real files, durable writes and locks. Nothing here knows of virtual paths."""
