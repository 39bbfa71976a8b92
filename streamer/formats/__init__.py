"""Bytes to values and back. No files, threads or clock."""
