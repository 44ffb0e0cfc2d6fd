"""The types that every feature shares. They hold no rules and read no facts."""
