"""What each screen shows, as JSON. Its module of the same name in `static/screens` draws it."""
