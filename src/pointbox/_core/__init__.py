"""What every operator and every framework shares."""
