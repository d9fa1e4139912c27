"""The notebook widgets, and the server extension that serves Netron."""
