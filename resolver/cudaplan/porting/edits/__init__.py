"""The edits. Each module makes one kind of entry agree with the stack that the search chose."""
