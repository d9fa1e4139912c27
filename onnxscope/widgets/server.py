"""A Jupyter server extension: the installed Netron, for logged-in users, cut off from the network.

For `onnxscope lab` and `onnxscope demo`, it also makes the link that the server prints open their notebook.
"""

import os
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.utils import url_escape, url_path_join
from tornado import web

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".json": "application/json",
    ".css": "text/css",
    ".png": "image/png",
    ".ico": "image/x-icon",
}


class NetronHandler(JupyterHandler):
    @property
    def content_security_policy(self) -> str:
        return (
            "default-src 'self' blob: data:; script-src 'self'; style-src 'self' 'unsafe-inline'; "
            "frame-ancestors 'self'"
        )

    @web.authenticated
    def get(self, name: str) -> None:
        path = Path(str(files("netron"))) / name
        if path.suffix not in _TYPES or not path.is_file():
            raise web.HTTPError(404)
        data = path.read_bytes()
        if name == "index.html":
            # With a version, Netron reports to Google Analytics; with a date, it locks itself after 180 days.
            data = re.sub(rb'<meta name="(version|date)"[^>]*>', b"", data)
            # Without this cookie, it asks ipinfo.io where the user is.
            self.set_cookie("consent", "1", path=self.request.path.rpartition("/")[0], samesite="Strict")
        self.set_header("Content-Type", _TYPES[path.suffix])
        self.set_header("Cache-Control", "no-cache")
        self.finish(data)


def _link_to_notebook(server: Any) -> None:
    """Only the server knows its root folder and its base URL, which the user's configuration may set."""
    notebook, root = Path(server.file_to_run), Path(server.root_dir).resolve()
    has_usual_link = server.default_url == url_path_join(server.base_url, "lab")
    if has_usual_link and notebook.is_relative_to(root):
        path = url_escape(notebook.relative_to(root).as_posix())
        server.default_url = url_path_join(server.default_url, "tree", path)


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: Any) -> None:
    server.web_app.settings.setdefault("page_config_data", {})["onnxscopeNetron"] = True
    route = url_path_join(server.web_app.settings["base_url"], r"onnxscope/netron/([\w-]+(?:\.\w+)+)")
    server.web_app.add_handlers(".*$", [(route, NetronHandler)])
    if os.environ.pop("ONNXSCOPE_LINK_TO_NOTEBOOK", None):
        _link_to_notebook(server)
