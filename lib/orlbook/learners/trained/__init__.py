"""What training returns, and how it is saved and opened."""
