"""What is true: MDPs, exact dynamic programming and occupancies."""
