"""The web page: `server.py` answers it, `painter.py` does its work, and `static/` is the page."""
