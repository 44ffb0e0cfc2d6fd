"""Turn the bytes of a file, as people really save it, into text."""


def decode(data: bytes) -> str:
    """Decode by the byte-order mark, or else as UTF-8, Windows-1252 or Latin-1; end lines with LF."""
    from bs4.dammit import UnicodeDammit

    text = data and UnicodeDammit(data, user_encodings=["utf-8", "windows-1252", "latin-1"]).unicode_markup
    return (text or "").replace("\r\n", "\n").replace("\r", "\n")
