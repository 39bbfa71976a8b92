"""Sharing a world through git: locks on fields, and merging by block. docs/teamwork.md is the manual."""
