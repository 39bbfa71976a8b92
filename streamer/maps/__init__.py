"""The map over the VFS: reading and editing."""
