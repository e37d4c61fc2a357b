"""The HTTP API and the page of ``pygkge serve``. It needs the extra ``serve``."""

lazy from pygkge.server.app import create_app

__all__ = ["create_app"]
