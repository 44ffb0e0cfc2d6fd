"""From what a user wrote to a checked question: free text, GPU names and validation."""
