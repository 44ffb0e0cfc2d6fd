"""The smallest change that removes a cause, written in the user's own shell or file."""
