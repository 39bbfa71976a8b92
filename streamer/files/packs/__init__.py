"""The pack file: reading it while others write, patching it in place, and closing its holes."""
