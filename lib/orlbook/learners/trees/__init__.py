"""The search for a policy tree, and its rules in words."""
