"""Names: mounts of folders, packs and zips under one rule, and paths that walk into archives."""
