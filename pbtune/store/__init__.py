"""The study folder, which is the truth about a study. Every write is atomic."""
