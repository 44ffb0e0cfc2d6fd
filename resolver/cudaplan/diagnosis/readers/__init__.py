"""The readers. Each takes a document and adds clues; none relies on the document having kept its line breaks."""
