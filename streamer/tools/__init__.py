"""What the commands do: importers, teamwork, headless flights, the viewer and the demo's world."""
