"""Verifications and locks as jobs: the record that the server keeps, and the messages about it.

`views`, `messages` and `credentials` are also used by clients, and import no database.
"""
