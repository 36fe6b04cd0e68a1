"""What is particular to each scheduler."""
