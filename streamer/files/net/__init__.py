"""Files behind URLs: requests, the download cache, and packs read by ranges."""
