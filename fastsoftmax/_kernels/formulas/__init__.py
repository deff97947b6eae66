"""The mathematics, written once on strips of vectors."""
