"""The web page. `server.py` answers it, `studio.py` does its work, and `static/` is the page."""
