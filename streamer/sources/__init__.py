"""What the core reads: maps, scenes, the save and generators. It answers batches, and knows no windows."""
