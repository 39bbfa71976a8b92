"""Where bytes come from: the disk, packs and the web, and the VFS that names them all."""
