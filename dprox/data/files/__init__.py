"""Local files of plain numbers."""
